//! The calls that the registry only passes on to a provider.

/// Invokes the macro `$then` with those calls, in the order of their slots in the provider table.
/// Each is given as `slot: function(parameters);`, and returns a `DAT_RETURN`. The first parameter
/// is the handle that leads to the provider.
#[macro_export]
macro_rules! with_calls {
    ($then:ident) => {
        $crate::with_common_calls! {
            $then,
            cr_reject(
                cr: DAT_CR_HANDLE, private_data_size: DAT_COUNT, private_data: DAT_PVOID
            ),
            lmr_create(
                ia: DAT_IA_HANDLE, memory_type: DAT_MEM_TYPE, region: DAT_REGION_DESCRIPTION,
                length: DAT_VLEN, pz: DAT_PZ_HANDLE, privileges: DAT_MEM_PRIV_FLAGS,
                addressing: DAT_VA_TYPE, lmr: *mut DAT_LMR_HANDLE,
                lmr_context: *mut DAT_LMR_CONTEXT, rmr_context: *mut DAT_RMR_CONTEXT,
                registered_length: *mut DAT_VLEN, registered_address: *mut DAT_VADDR
            ),
            rmr_bind(
                rmr: DAT_RMR_HANDLE, lmr: DAT_LMR_HANDLE, segment: *const DAT_LMR_TRIPLET,
                privileges: DAT_MEM_PRIV_FLAGS, addressing: DAT_VA_TYPE, ep: DAT_EP_HANDLE,
                cookie: DAT_RMR_COOKIE, flags: DAT_COMPLETION_FLAGS,
                rmr_context: *mut DAT_RMR_CONTEXT
            ),
            /// Listens on the port in `address`.
            csp_create_func: dat_csp_create(
                ia: DAT_IA_HANDLE, communicator: *mut DAT_COMM, address: DAT_IA_ADDRESS_PTR,
                evd: DAT_EVD_HANDLE, csp: *mut DAT_CSP_HANDLE
            );
            /// Describes a common service point.
            csp_query_func: dat_csp_query(
                csp: DAT_CSP_HANDLE, mask: DAT_CSP_PARAM_MASK, parameters: *mut DAT_CSP_PARAM
            );
            /// Stops listening.
            csp_free_func: dat_csp_free(csp: DAT_CSP_HANDLE);
            /// Starts to connect to the port in `address`.
            ep_common_connect_func: dat_ep_common_connect(
                ep: DAT_EP_HANDLE, address: DAT_IA_ADDRESS_PTR, timeout: DAT_TIMEOUT,
                private_data_size: DAT_COUNT, private_data: DAT_PVOID
            );
            /// Creates an RMR for the peer of the endpoint that binds it. That peer may invalidate
            /// it.
            rmr_create_for_ep_func: dat_rmr_create_for_ep(
                pz: DAT_PZ_HANDLE, rmr: *mut DAT_RMR_HANDLE
            );
            /// Posts a send that can also revoke an RMR of the peer's.
            ep_post_send_with_invalidate_func: dat_ep_post_send_with_invalidate(
                ep: DAT_EP_HANDLE, count: DAT_COUNT, segments: *mut DAT_LMR_TRIPLET,
                cookie: DAT_DTO_COOKIE, flags: DAT_COMPLETION_FLAGS, invalidate: DAT_BOOLEAN,
                rmr_context: DAT_RMR_CONTEXT
            );
            /// Posts a read into local memory that is named by its remote key.
            ep_post_rdma_read_to_rmr_func: dat_ep_post_rdma_read_to_rmr(
                ep: DAT_EP_HANDLE, sink: *const DAT_RMR_TRIPLET, cookie: DAT_DTO_COOKIE,
                source: *const DAT_RMR_TRIPLET, flags: DAT_COMPLETION_FLAGS
            );
            /// Creates a CNO with a descriptor for poll(2).
            cno_fd_create_func: dat_cno_fd_create(
                ia: DAT_IA_HANDLE, descriptor: *mut DAT_FD, cno: *mut DAT_CNO_HANDLE
            );
            /// Names an EVD of the CNO that has an event, without waiting.
            cno_trigger_func: dat_cno_trigger(cno: DAT_CNO_HANDLE, evd: *mut DAT_EVD_HANDLE);
        }
    };
}

/// [`with_calls!`] for DAT 1.2.
#[macro_export]
macro_rules! with_v1_calls {
    ($then:ident) => {
        $crate::with_common_calls! {
            $then,
            cr_reject(cr: DAT_CR_HANDLE),
            lmr_create(
                ia: DAT_IA_HANDLE, memory_type: DAT_MEM_TYPE, region: DAT_REGION_DESCRIPTION,
                length: DAT_VLEN, pz: DAT_PZ_HANDLE, privileges: DAT_MEM_PRIV_FLAGS,
                lmr: *mut DAT_LMR_HANDLE, lmr_context: *mut DAT_LMR_CONTEXT,
                rmr_context: *mut DAT_RMR_CONTEXT, registered_length: *mut DAT_VLEN,
                registered_address: *mut DAT_VADDR
            ),
            rmr_bind(
                rmr: DAT_RMR_HANDLE, segment: *const DAT_LMR_TRIPLET,
                privileges: DAT_MEM_PRIV_FLAGS, ep: DAT_EP_HANDLE, cookie: DAT_RMR_COOKIE,
                flags: DAT_COMPLETION_FLAGS, rmr_context: *mut DAT_RMR_CONTEXT
            ),
        }
    };
}

/// The calls of both versions. It is given the parameters of the three that differ, and the calls
/// that follow the last one here.
#[doc(hidden)]
#[macro_export]
macro_rules! with_common_calls {
    (
        $then:ident, cr_reject $cr_reject:tt, lmr_create $lmr_create:tt, rmr_bind $rmr_bind:tt,
        $($later:tt)*
    ) => {
        $then! {
            /// Stores a word with any object.
            set_consumer_context_func: dat_set_consumer_context(
                handle: DAT_HANDLE, context: DAT_CONTEXT
            );
            /// Gives the word that was stored with an object, or 0.
            get_consumer_context_func: dat_get_consumer_context(
                handle: DAT_HANDLE, context: *mut DAT_CONTEXT
            );
            /// Says what kind of object a handle names.
            get_handle_type_func: dat_get_handle_type(
                handle: DAT_HANDLE, handle_type: *mut DAT_HANDLE_TYPE
            );
            /// Creates a CNO, on which one thread can wait for several EVDs.
            cno_create_func: dat_cno_create(
                ia: DAT_IA_HANDLE, agent: DAT_OS_WAIT_PROXY_AGENT, cno: *mut DAT_CNO_HANDLE
            );
            /// Sets or removes the function that the CNO calls when it triggers.
            cno_modify_agent_func: dat_cno_modify_agent(
                cno: DAT_CNO_HANDLE, agent: DAT_OS_WAIT_PROXY_AGENT
            );
            /// Describes a CNO.
            cno_query_func: dat_cno_query(
                cno: DAT_CNO_HANDLE, mask: DAT_CNO_PARAM_MASK, parameters: *mut DAT_CNO_PARAM
            );
            /// Frees a CNO that no EVD uses.
            cno_free_func: dat_cno_free(cno: DAT_CNO_HANDLE);
            /// Waits until one of the CNO's EVDs has an event, and names that EVD.
            cno_wait_func: dat_cno_wait(
                cno: DAT_CNO_HANDLE, timeout: DAT_TIMEOUT, evd: *mut DAT_EVD_HANDLE
            );
            /// Gives the peer's address and private data.
            cr_query_func: dat_cr_query(
                cr: DAT_CR_HANDLE, mask: DAT_CR_PARAM_MASK, parameters: *mut DAT_CR_PARAM
            );
            /// Accepts a connection request on an endpoint. The result comes as an event.
            cr_accept_func: dat_cr_accept(
                cr: DAT_CR_HANDLE, ep: DAT_EP_HANDLE, private_data_size: DAT_COUNT,
                private_data: DAT_PVOID
            );
            /// Rejects a connection request.
            cr_reject_func: dat_cr_reject $cr_reject;
            /// Passes a connection request to another service point of the IA.
            cr_handoff_func: dat_cr_handoff(cr: DAT_CR_HANDLE, qualifier: DAT_CONN_QUAL);
            /// Creates an event dispatcher.
            evd_create_func: dat_evd_create(
                ia: DAT_IA_HANDLE, length: DAT_COUNT, cno: DAT_CNO_HANDLE, flags: DAT_EVD_FLAGS,
                evd: *mut DAT_EVD_HANDLE
            );
            /// Describes an EVD.
            evd_query_func: dat_evd_query(
                evd: DAT_EVD_HANDLE, mask: DAT_EVD_PARAM_MASK, parameters: *mut DAT_EVD_PARAM
            );
            /// Attaches an EVD to a CNO, or to none.
            evd_modify_cno_func: dat_evd_modify_cno(evd: DAT_EVD_HANDLE, cno: DAT_CNO_HANDLE);
            /// Lets an EVD trigger its CNO.
            evd_enable_func: dat_evd_enable(evd: DAT_EVD_HANDLE);
            /// Keeps an EVD from triggering its CNO.
            evd_disable_func: dat_evd_disable(evd: DAT_EVD_HANDLE);
            /// Waits until `threshold` events are queued, and takes the first.
            evd_wait_func: dat_evd_wait(
                evd: DAT_EVD_HANDLE, timeout: DAT_TIMEOUT, threshold: DAT_COUNT,
                event: *mut DAT_EVENT, remaining: *mut DAT_COUNT
            );
            /// Changes an EVD's length.
            evd_resize_func: dat_evd_resize(evd: DAT_EVD_HANDLE, length: DAT_COUNT);
            /// Queues a software event.
            evd_post_se_func: dat_evd_post_se(evd: DAT_EVD_HANDLE, event: *const DAT_EVENT);
            /// Takes an event if there is one.
            evd_dequeue_func: dat_evd_dequeue(evd: DAT_EVD_HANDLE, event: *mut DAT_EVENT);
            /// Frees an EVD that nothing uses.
            evd_free_func: dat_evd_free(evd: DAT_EVD_HANDLE);
            /// Creates an endpoint. Null attributes ask for the defaults.
            ep_create_func: dat_ep_create(
                ia: DAT_IA_HANDLE, pz: DAT_PZ_HANDLE, receive_evd: DAT_EVD_HANDLE,
                request_evd: DAT_EVD_HANDLE, connection_evd: DAT_EVD_HANDLE,
                attributes: *const DAT_EP_ATTR, ep: *mut DAT_EP_HANDLE
            );
            /// Describes an endpoint.
            ep_query_func: dat_ep_query(
                ep: DAT_EP_HANDLE, mask: DAT_EP_PARAM_MASK, parameters: *mut DAT_EP_PARAM
            );
            /// Changes the fields in `mask`, before the endpoint connects.
            ep_modify_func: dat_ep_modify(
                ep: DAT_EP_HANDLE, mask: DAT_EP_PARAM_MASK, parameters: *const DAT_EP_PARAM
            );
            /// Starts to connect. The result comes as an event.
            ep_connect_func: dat_ep_connect(
                ep: DAT_EP_HANDLE, address: DAT_IA_ADDRESS_PTR, qualifier: DAT_CONN_QUAL,
                timeout: DAT_TIMEOUT, private_data_size: DAT_COUNT, private_data: DAT_PVOID,
                qos: DAT_QOS, flags: DAT_CONNECT_FLAGS
            );
            /// Starts to connect to the service point that `other` is connected to.
            ep_dup_connect_func: dat_ep_dup_connect(
                ep: DAT_EP_HANDLE, other: DAT_EP_HANDLE, timeout: DAT_TIMEOUT,
                private_data_size: DAT_COUNT, private_data: DAT_PVOID, qos: DAT_QOS
            );
            /// Ends a connection, or an attempt at one.
            ep_disconnect_func: dat_ep_disconnect(ep: DAT_EP_HANDLE, flags: DAT_CLOSE_FLAGS);
            /// Posts a send.
            ep_post_send_func: dat_ep_post_send(
                ep: DAT_EP_HANDLE, count: DAT_COUNT, segments: *mut DAT_LMR_TRIPLET,
                cookie: DAT_DTO_COOKIE, flags: DAT_COMPLETION_FLAGS
            );
            /// Posts a receive.
            ep_post_recv_func: dat_ep_post_recv(
                ep: DAT_EP_HANDLE, count: DAT_COUNT, segments: *mut DAT_LMR_TRIPLET,
                cookie: DAT_DTO_COOKIE, flags: DAT_COMPLETION_FLAGS
            );
            /// Posts a read of the peer's memory.
            ep_post_rdma_read_func: dat_ep_post_rdma_read(
                ep: DAT_EP_HANDLE, count: DAT_COUNT, segments: *mut DAT_LMR_TRIPLET,
                cookie: DAT_DTO_COOKIE, source: *const DAT_RMR_TRIPLET,
                flags: DAT_COMPLETION_FLAGS
            );
            /// Posts a write to the peer's memory.
            ep_post_rdma_write_func: dat_ep_post_rdma_write(
                ep: DAT_EP_HANDLE, count: DAT_COUNT, segments: *mut DAT_LMR_TRIPLET,
                cookie: DAT_DTO_COOKIE, target: *const DAT_RMR_TRIPLET,
                flags: DAT_COMPLETION_FLAGS
            );
            /// Gives an endpoint's state, and whether each of its queues is empty.
            ep_get_status_func: dat_ep_get_status(
                ep: DAT_EP_HANDLE, state: *mut DAT_EP_STATE, receives_idle: *mut DAT_BOOLEAN,
                requests_idle: *mut DAT_BOOLEAN
            );
            /// Disconnects an endpoint abruptly, and frees it.
            ep_free_func: dat_ep_free(ep: DAT_EP_HANDLE);
            /// Registers memory.
            lmr_create_func: dat_lmr_create $lmr_create;
            /// Describes an LMR.
            lmr_query_func: dat_lmr_query(
                lmr: DAT_LMR_HANDLE, mask: DAT_LMR_PARAM_MASK, parameters: *mut DAT_LMR_PARAM
            );
            /// Frees an LMR that no RMR is bound to.
            lmr_free_func: dat_lmr_free(lmr: DAT_LMR_HANDLE);
            /// Creates an RMR for the peers of all endpoints in a zone.
            rmr_create_func: dat_rmr_create(pz: DAT_PZ_HANDLE, rmr: *mut DAT_RMR_HANDLE);
            /// Describes an RMR.
            rmr_query_func: dat_rmr_query(
                rmr: DAT_RMR_HANDLE, mask: DAT_RMR_PARAM_MASK, parameters: *mut DAT_RMR_PARAM
            );
            /// Posts the bind of an RMR to a part of an LMR, and gives its new key.
            rmr_bind_func: dat_rmr_bind $rmr_bind;
            /// Frees an RMR, which revokes its key.
            rmr_free_func: dat_rmr_free(rmr: DAT_RMR_HANDLE);
            /// Listens at a connection qualifier.
            psp_create_func: dat_psp_create(
                ia: DAT_IA_HANDLE, qualifier: DAT_CONN_QUAL, evd: DAT_EVD_HANDLE,
                flags: DAT_PSP_FLAGS, psp: *mut DAT_PSP_HANDLE
            );
            /// Describes a public service point.
            psp_query_func: dat_psp_query(
                psp: DAT_PSP_HANDLE, mask: DAT_PSP_PARAM_MASK, parameters: *mut DAT_PSP_PARAM
            );
            /// Stops listening.
            psp_free_func: dat_psp_free(psp: DAT_PSP_HANDLE);
            /// Listens for one request, which is for `ep`.
            rsp_create_func: dat_rsp_create(
                ia: DAT_IA_HANDLE, qualifier: DAT_CONN_QUAL, ep: DAT_EP_HANDLE,
                evd: DAT_EVD_HANDLE, rsp: *mut DAT_RSP_HANDLE
            );
            /// Describes a reserved service point.
            rsp_query_func: dat_rsp_query(
                rsp: DAT_RSP_HANDLE, mask: DAT_RSP_PARAM_MASK, parameters: *mut DAT_RSP_PARAM
            );
            /// Stops listening.
            rsp_free_func: dat_rsp_free(rsp: DAT_RSP_HANDLE);
            /// Creates a protection zone.
            pz_create_func: dat_pz_create(ia: DAT_IA_HANDLE, pz: *mut DAT_PZ_HANDLE);
            /// Describes a protection zone.
            pz_query_func: dat_pz_query(
                pz: DAT_PZ_HANDLE, mask: DAT_PZ_PARAM_MASK, parameters: *mut DAT_PZ_PARAM
            );
            /// Frees a protection zone that nothing uses.
            pz_free_func: dat_pz_free(pz: DAT_PZ_HANDLE);
            /// Listens at a connection qualifier that the provider chooses.
            psp_create_any_func: dat_psp_create_any(
                ia: DAT_IA_HANDLE, qualifier: *mut DAT_CONN_QUAL, evd: DAT_EVD_HANDLE,
                flags: DAT_PSP_FLAGS, psp: *mut DAT_PSP_HANDLE
            );
            /// Makes a disconnected endpoint ready to connect again.
            ep_reset_func: dat_ep_reset(ep: DAT_EP_HANDLE);
            /// Ends the wait on an EVD, and refuses new ones.
            evd_set_unwaitable_func: dat_evd_set_unwaitable(evd: DAT_EVD_HANDLE);
            /// Allows waits on an EVD again.
            evd_clear_unwaitable_func: dat_evd_clear_unwaitable(evd: DAT_EVD_HANDLE);
            /// Makes local changes visible to the peer's reads, where memory is not coherent.
            lmr_sync_rdma_read_func: dat_lmr_sync_rdma_read(
                ia: DAT_IA_HANDLE, segments: *const DAT_LMR_TRIPLET, count: DAT_VLEN
            );
            /// Makes the peer's writes visible locally, where memory is not coherent.
            lmr_sync_rdma_write_func: dat_lmr_sync_rdma_write(
                ia: DAT_IA_HANDLE, segments: *const DAT_LMR_TRIPLET, count: DAT_VLEN
            );
            /// Creates an endpoint that receives from an SRQ.
            ep_create_with_srq_func: dat_ep_create_with_srq(
                ia: DAT_IA_HANDLE, pz: DAT_PZ_HANDLE, receive_evd: DAT_EVD_HANDLE,
                request_evd: DAT_EVD_HANDLE, connection_evd: DAT_EVD_HANDLE, srq: DAT_SRQ_HANDLE,
                attributes: *const DAT_EP_ATTR, ep: *mut DAT_EP_HANDLE
            );
            /// Says how many receives an endpoint holds.
            ep_recv_query_func: dat_ep_recv_query(
                ep: DAT_EP_HANDLE, count: *mut DAT_COUNT, span: *mut DAT_COUNT
            );
            /// Sets the numbers of held receives above which there is an event, and the connection
            /// breaks.
            ep_set_watermark_func: dat_ep_set_watermark(
                ep: DAT_EP_HANDLE, soft: DAT_COUNT, hard: DAT_COUNT
            );
            /// Creates a shared receive queue.
            srq_create_func: dat_srq_create(
                ia: DAT_IA_HANDLE, pz: DAT_PZ_HANDLE, attributes: *mut DAT_SRQ_ATTR,
                srq: *mut DAT_SRQ_HANDLE
            );
            /// Frees an SRQ that no endpoint uses.
            srq_free_func: dat_srq_free(srq: DAT_SRQ_HANDLE);
            /// Posts a receive to an SRQ.
            srq_post_recv_func: dat_srq_post_recv(
                srq: DAT_SRQ_HANDLE, count: DAT_COUNT, segments: *mut DAT_LMR_TRIPLET,
                cookie: DAT_DTO_COOKIE
            );
            /// Describes an SRQ.
            srq_query_func: dat_srq_query(
                srq: DAT_SRQ_HANDLE, mask: DAT_SRQ_PARAM_MASK, parameters: *mut DAT_SRQ_PARAM
            );
            /// Changes how many receives an SRQ takes.
            srq_resize_func: dat_srq_resize(srq: DAT_SRQ_HANDLE, depth: DAT_COUNT);
            /// Asks for one event when fewer receives than `watermark` are left.
            srq_set_lw_func: dat_srq_set_lw(srq: DAT_SRQ_HANDLE, watermark: DAT_COUNT);
            $($later)*
        }
    };
}
