//! Reads an `ibv_wc` in the seam's terms.

use std::mem;

use rdma_sys::{ibv_wc_status::*, *};

use crate::transport::{Outcome, Status, Wc};

/// The flags that mean "a key was invalidated". Soft-RoCE passes on the kernel's bit for that,
/// which libibverbs defines as `IBV_WC_IP_CSUM_OK`. The two cannot be confused, because no
/// connected QP reports checksums.
const INVALIDATED: ibv_wc_flags =
    ibv_wc_flags(ibv_wc_flags::IBV_WC_WITH_INV.0 | ibv_wc_flags::IBV_WC_IP_CSUM_OK.0);

/// Of a completion that failed, only the id, the status and the queue pair's number are valid.
impl Wc for ibv_wc {
    fn blank() -> Self {
        // SAFETY: the structure holds only integers.
        unsafe { mem::zeroed() }
    }

    #[inline(always)]
    fn wr_id(&self) -> u64 {
        self.wr_id
    }

    #[inline(always)]
    fn is_plain(&self) -> bool {
        const EXTRAS: u32 = ibv_wc_flags::IBV_WC_WITH_IMM.0 | INVALIDATED.0;
        self.status | self.wc_flags & EXTRAS == 0
    }

    #[inline(always)]
    fn has_succeeded(&self) -> bool {
        self.status == IBV_WC_SUCCESS
    }

    #[inline(always)]
    fn written_immediate(&self) -> Option<u32> {
        let is_one =
            self.has_succeeded() && self.opcode == ibv_wc_opcode::IBV_WC_RECV_RDMA_WITH_IMM;
        // SAFETY: both members are 32 bits.
        is_one.then_some(unsafe { self.imm_data_invalidated_rkey_union.imm_data })
    }

    fn outcome(&self) -> Outcome {
        let has = |flag: ibv_wc_flags| self.wc_flags & flag.0 != 0;
        // SAFETY: both members are 32 bits. As on the stock provider, an immediate is not byte-swapped.
        let value = unsafe { self.imm_data_invalidated_rkey_union.imm_data };
        Outcome::Failed(match self.status {
            IBV_WC_SUCCESS if self.opcode == ibv_wc_opcode::IBV_WC_RECV_RDMA_WITH_IMM => {
                return Outcome::Written(value);
            }
            IBV_WC_SUCCESS if has(ibv_wc_flags::IBV_WC_WITH_IMM) => {
                return Outcome::Immediate(value);
            }
            IBV_WC_SUCCESS if has(INVALIDATED) => {
                return Outcome::Invalidated(value);
            }
            IBV_WC_SUCCESS => return Outcome::Done,
            IBV_WC_WR_FLUSH_ERR => Status::Flushed,
            IBV_WC_LOC_LEN_ERR => Status::LocalLength,
            IBV_WC_LOC_QP_OP_ERR => Status::LocalOperation,
            IBV_WC_LOC_PROT_ERR | IBV_WC_LOC_ACCESS_ERR => Status::LocalProtection,
            IBV_WC_MW_BIND_ERR => Status::Bind,
            IBV_WC_BAD_RESP_ERR => Status::BadResponse,
            IBV_WC_REM_ACCESS_ERR => Status::RemoteAccess,
            IBV_WC_REM_INV_REQ_ERR | IBV_WC_REM_OP_ERR | IBV_WC_REM_ABORT_ERR => {
                Status::RemoteOperation
            }
            IBV_WC_RNR_RETRY_EXC_ERR | IBV_WC_RESP_TIMEOUT_ERR => Status::ReceiverNotReady,
            _ => Status::Transport,
        })
    }

    #[inline(always)]
    fn byte_len(&self) -> u32 {
        self.byte_len
    }

    #[inline(always)]
    fn qp_num(&self) -> u32 {
        self.qp_num
    }
}
