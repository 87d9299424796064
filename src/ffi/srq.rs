//! Entry points of shared receive queues, but for posting.

use std::sync::Arc;

use dat_abi::*;

use super::{
    arguments::{In, Out},
    count,
    handles::raw_ia_of,
};
use crate::dat::{
    Object,
    ia::Ia,
    pz::Pz,
    srq::{Srq, SrqAttributes},
};

entries!(
    fn srq_create(
        ia: Arc<Ia<T>>,
        pz: Arc<Pz<T>>,
        #[is(Attributes)] attributes: In<*mut DAT_SRQ_ATTR>,
        srq: Out<DAT_HANDLE>,
    ) {
        let DAT_SRQ_ATTR { max_recv_dtos, max_recv_iov, low_watermark } = *attributes;
        let attributes = SrqAttributes { max_recv_dtos, max_recv_iov, low_watermark };
        srq.set(Srq::create(&ia, pz, attributes)?.raw())
    }

    fn srq_query(srq: Arc<Srq<T>>, _mask: u32, parameters: Out<DAT_SRQ_PARAM>) {
        let info = srq.query()?;
        parameters.set(DAT_SRQ_PARAM {
            ia_handle: raw_ia_of(&*srq),
            srq_state: if info.has_failed {
                DAT_SRQ_STATE_ERROR
            } else {
                DAT_SRQ_STATE_OPERATIONAL
            },
            pz_handle: info.pz.raw(),
            max_recv_dtos: count(info.caps.depth),
            max_recv_iov: count(info.caps.segments),
            low_watermark: count(info.low_watermark),
            available_dto_count: count(info.available),
            outstanding_dto_count: count(info.outstanding),
        })
    }

    fn srq_resize(srq: Arc<Srq<T>>, #[is(Depth)] depth: i32) {
        srq.resize(depth)
    }

    fn srq_set_lw(srq: Arc<Srq<T>>, #[is(Watermark)] watermark: i32) {
        srq.set_watermark(watermark)
    }

    fn srq_free(srq: Arc<Srq<T>>) {
        srq.free()
    }
);
