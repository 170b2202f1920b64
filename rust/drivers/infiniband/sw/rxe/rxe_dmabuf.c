// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/*
 * Glue between rxe and the dma-buf importer of the RDMA core.
 */

#include "rxe.h"

static void rxe_dmabuf_faulted(struct ib_device *ibdev)
{
	rxe_counter_inc(to_rdev(ibdev), RXE_CNT_DMABUF_FAULTS);
}

static void rxe_dmabuf_invalidated(struct ib_device *ibdev)
{
	rxe_counter_inc(to_rdev(ibdev), RXE_CNT_DMABUF_INVALIDATIONS);
}

static bool rxe_dmabuf_cancelled(void *ctx)
{
	struct rxe_qp *qp = ctx;

	guard(spinlock_irqsave)(&qp->state_lock);

	return !qp->valid || qp_state(qp) == IB_QPS_ERR ||
	       qp_state(qp) == IB_QPS_RESET;
}

static const struct ib_umem_cpu_ops rxe_dmabuf_ops = {
	.faulted = rxe_dmabuf_faulted,
	.invalidated = rxe_dmabuf_invalidated,
	.cancelled = rxe_dmabuf_cancelled,
};

int rxe_dmabuf_mr_init(struct rxe_dev *rxe, u64 offset, u64 length, u64 iova,
		       int fd, int access, struct rxe_mr *mr)
{
	struct ib_umem_cpu *umem;

	rxe_mr_init(access, mr);

	umem = ib_umem_cpu_get(&rxe->ib_dev, offset, length, fd,
			       ib_access_writable(access), &rxe_dmabuf_ops);
	if (IS_ERR(umem))
		return PTR_ERR(umem);

	mr->dmabuf = umem;
	mr->ibmr.iova = iova;
	mr->ibmr.length = length;
	mr->ibmr.type = IB_MR_TYPE_USER;
	mr->state = RXE_MR_STATE_VALID;

	return 0;
}

int rxe_dmabuf_mr_copy(struct rxe_qp *qp, struct rxe_mr *mr, u64 iova,
		       void *addr, unsigned int length,
		       enum rxe_mr_copy_dir dir)
{
	u64 offset = iova - mr->ibmr.iova;
	int err;

	if (dir == RXE_TO_MR_OBJ)
		err = ib_umem_cpu_write(mr->dmabuf, offset, addr, length, qp);
	else
		err = ib_umem_cpu_read(mr->dmabuf, offset, addr, length, qp);
	if (err) {
		rxe_dbg_mr(mr, "dma-buf access failed, err = %d\n", err);
		/* The callers make a protection error of this one. */
		return -EFAULT;
	}

	return 0;
}

enum resp_states rxe_dmabuf_atomic_op(struct rxe_qp *qp, struct rxe_mr *mr,
				      u64 iova, int opcode, u64 compare,
				      u64 operand, u64 *orig_val)
{
	struct ib_umem_cpu_atomic atomic = {
		.compare = compare,
		.operand = operand,
		.lock = &atomic_ops_lock,
	};
	int err;

	if (unlikely(mr_check_range(mr, iova, sizeof(u64))))
		return RESPST_ERR_RKEY_VIOLATION;

	if (unlikely(!IS_ALIGNED(iova, sizeof(u64))))
		return RESPST_ERR_MISALIGNED_ATOMIC;

	if (opcode == IB_OPCODE_RC_COMPARE_SWAP)
		atomic.opcode = IB_UMEM_CPU_COMPARE_SWAP;
	else if (opcode == IB_OPCODE_RC_FETCH_ADD)
		atomic.opcode = IB_UMEM_CPU_FETCH_ADD;
	else
		atomic.opcode = IB_UMEM_CPU_STORE;

	err = ib_umem_cpu_do_atomic(mr->dmabuf, iova - mr->ibmr.iova, &atomic,
				    qp);
	if (err) {
		rxe_dbg_mr(mr, "dma-buf atomic failed, err = %d\n", err);
		return RESPST_ERR_RKEY_VIOLATION;
	}

	if (orig_val)
		*orig_val = atomic.original;

	return RESPST_NONE;
}
