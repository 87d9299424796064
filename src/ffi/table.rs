//! The provider table of DAT 2.0. Each transport has its own instance of every entry point, so a call costs
//! libdat2's indirect jump and no second dispatch.
#![forbid(unsafe_code)]

use std::ptr;

use dat_abi::DAT_PROVIDER;

use super::{connection, data_path, ep, evd, extension, ia, memory, srq, version::V2, wait};
use crate::transport::Transport;

/// The caller sets the name.
pub const fn for_transport<T: Transport>(thread_safe: bool) -> DAT_PROVIDER {
    DAT_PROVIDER {
        device_name: ptr::null(),
        extension: wait::first_steps::<T, V2>(),
        ia_open_func: ia::open_slot::<T, V2>(thread_safe),
        handle_extendedop_func: Some(extension::dispatch::<T>),

        ia_query_func: Some(ia::ia_query::<T>),
        ia_close_func: Some(ia::ia_close::<T>),
        set_consumer_context_func: Some(ia::set_consumer_context::<T>),
        get_consumer_context_func: Some(ia::get_consumer_context::<T>),
        get_handle_type_func: Some(ia::get_handle_type::<T>),
        ia_ha_related_func: Some(ia::ia_ha_related::<T>),

        cno_create_func: Some(evd::cno_create::<T>),
        cno_fd_create_func: Some(evd::cno_fd_create::<T>),
        cno_modify_agent_func: Some(evd::cno_modify_agent::<T>),
        cno_query_func: Some(evd::cno_query::<T>),
        cno_free_func: Some(evd::cno_free::<T>),
        cno_wait_func: Some(wait::daplrs_cno_wait),
        cno_trigger_func: Some(evd::cno_trigger::<T>),
        evd_create_func: Some(evd::evd_create::<T>),
        evd_query_func: Some(evd::evd_query::<T>),
        evd_modify_cno_func: Some(evd::evd_modify_cno::<T>),
        evd_enable_func: Some(evd::evd_enable::<T>),
        evd_disable_func: Some(evd::evd_disable::<T>),
        evd_resize_func: Some(evd::evd_resize::<T>),
        evd_post_se_func: Some(evd::evd_post_se::<T>),
        evd_free_func: Some(evd::evd_free::<T>),
        evd_set_unwaitable_func: Some(evd::evd_set_unwaitable::<T>),
        evd_clear_unwaitable_func: Some(evd::evd_clear_unwaitable::<T>),

        pz_create_func: Some(memory::pz_create::<T>),
        pz_query_func: Some(memory::pz_query::<T>),
        pz_free_func: Some(memory::pz_free::<T>),
        lmr_create_func: Some(memory::lmr_create::<T>),
        lmr_query_func: Some(memory::lmr_query::<T>),
        lmr_free_func: Some(memory::lmr_free::<T>),
        lmr_sync_rdma_read_func: Some(memory::lmr_sync::<T>),
        lmr_sync_rdma_write_func: Some(memory::lmr_sync::<T>),
        rmr_create_func: Some(memory::rmr_create::<T>),
        rmr_create_for_ep_func: Some(memory::rmr_create_for_ep::<T>),
        rmr_query_func: Some(memory::rmr_query::<T>),
        rmr_bind_func: Some(memory::rmr_bind::<T>),
        rmr_free_func: Some(memory::rmr_free::<T>),

        ep_create_func: Some(ep::ep_create::<T>),
        ep_create_with_srq_func: Some(ep::ep_create_with_srq::<T>),
        ep_query_func: Some(ep::ep_query::<T>),
        ep_modify_func: Some(ep::ep_modify::<T>),
        ep_get_status_func: Some(ep::ep_get_status::<T>),
        ep_reset_func: Some(ep::ep_reset::<T>),
        ep_free_func: Some(ep::ep_free::<T>),
        ep_recv_query_func: Some(ep::ep_recv_query::<T>),
        ep_set_watermark_func: Some(ep::ep_set_watermark::<T>),
        ep_post_rdma_read_to_rmr_func: Some(ep::ep_post_rdma_read_to_rmr::<T>),

        ep_connect_func: Some(connection::ep_connect::<T>),
        ep_dup_connect_func: Some(connection::ep_dup_connect::<T>),
        ep_common_connect_func: Some(connection::ep_common_connect::<T>),
        ep_disconnect_func: Some(connection::ep_disconnect::<T>),
        psp_create_func: Some(connection::psp_create::<T>),
        psp_create_any_func: Some(connection::psp_create_any::<T>),
        psp_query_func: Some(connection::psp_query::<T>),
        psp_free_func: Some(connection::psp_free::<T>),
        rsp_create_func: Some(connection::rsp_create::<T>),
        rsp_query_func: Some(connection::rsp_query::<T>),
        rsp_free_func: Some(connection::rsp_free::<T>),
        csp_create_func: Some(connection::csp_create::<T>),
        csp_query_func: Some(connection::csp_query::<T>),
        csp_free_func: Some(connection::csp_free::<T>),
        cr_query_func: Some(connection::cr_query::<T>),
        cr_accept_func: Some(connection::cr_accept::<T>),
        cr_reject_func: Some(connection::cr_reject::<T>),
        cr_handoff_func: Some(connection::cr_handoff::<T>),

        srq_create_func: Some(srq::srq_create::<T>),
        srq_free_func: Some(srq::srq_free::<T>),
        srq_query_func: Some(srq::srq_query::<T>),
        srq_resize_func: Some(srq::srq_resize::<T>),
        srq_set_lw_func: Some(srq::srq_set_lw::<T>),

        evd_wait_func: Some(wait::daplrs_evd_wait),
        evd_dequeue_func: Some(data_path::evd_dequeue::<T, V2>),
        ep_post_send_func: Some(data_path::ep_post_send::<T>),
        ep_post_send_with_invalidate_func: Some(data_path::ep_post_send_with_invalidate::<T>),
        ep_post_recv_func: Some(data_path::ep_post_recv::<T>),
        ep_post_rdma_read_func: Some(data_path::ep_post_rdma_read::<T>),
        ep_post_rdma_write_func: Some(data_path::ep_post_rdma_write::<T>),
        srq_post_recv_func: Some(data_path::srq_post_recv::<T>),
    }
}
