//! Entry points of shared receive queues, but for posting.

use std::sync::Arc;

use dat_sys::*;

use super::arguments::{In, Out};
use crate::dat::{Object, ia::Ia, pz::Pz, srq::Srq};

entries!(
    fn srq_create(
        ia: Arc<Ia<T>>,
        pz: Arc<Pz<T>>,
        attributes: In<*mut DAT_SRQ_ATTR>,
        srq: Out<DAT_HANDLE>,
    ) {
        srq.set(Srq::create(&ia, pz, &attributes)?.raw())
    }

    fn srq_query(srq: Arc<Srq<T>>, _mask: u32, parameters: Out<DAT_SRQ_PARAM>) {
        parameters.set(srq.query()?)
    }

    fn srq_resize(srq: Arc<Srq<T>>, depth: i32) {
        srq.resize(depth)
    }

    fn srq_set_lw(srq: Arc<Srq<T>>, watermark: i32) {
        srq.set_watermark(watermark)
    }

    fn srq_free(srq: Arc<Srq<T>>) {
        srq.free()
    }
);
