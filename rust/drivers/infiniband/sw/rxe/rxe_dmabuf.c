// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/*
 * Glue between rxe and the dma-buf importer of the RDMA core.
 */

#include "rxe.h"

/* How many packets may queue up for a task that waits for a move. */
#define RXE_DMABUF_MAX_BACKLOG	4096

static void rxe_dmabuf_faulted(struct ib_device *ibdev)
{
	rxe_counter_inc(to_rdev(ibdev), RXE_CNT_DMABUF_FAULTS);
}

static void rxe_dmabuf_invalidated(struct ib_device *ibdev)
{
	rxe_counter_inc(to_rdev(ibdev), RXE_CNT_DMABUF_INVALIDATIONS);
}

static bool rxe_qp_is_stopping(struct rxe_qp *qp)
{
	guard(spinlock_irqsave)(&qp->state_lock);

	return !qp->valid || qp_state(qp) == IB_QPS_ERR ||
	       qp_state(qp) == IB_QPS_RESET;
}

/*
 * Nothing slows a UD sender or the reply to a READ down, so drop what a NIC
 * would have no room for. A packet from this host also holds a reference to the
 * qp that sent it, which must not have to wait for us in order to be destroyed.
 *
 * The current task is the only one that takes packets off its queue.
 */
static void rxe_shed_backlog(struct rxe_qp *qp)
{
	bool responder = current_work() == &qp->recv_task.work;
	struct sk_buff_head *queue = responder ? &qp->req_pkts : &qp->resp_pkts;
	struct sk_buff *skb = NULL;
	unsigned int i;

	for (i = skb_queue_len_lockless(queue); i > RXE_DMABUF_MAX_BACKLOG; i--) {
		kfree_skb(skb_dequeue_tail(queue));
		rxe_put(qp);
		ib_device_put(qp->ibqp.device);
	}

	while (i--) {
		scoped_guard(spinlock_irqsave, &queue->lock)
			skb = skb ? skb_peek_next(skb, queue) : skb_peek(queue);
		skb_orphan(skb);
	}
}

static bool rxe_dmabuf_cancelled(void *qp)
{
	rxe_shed_backlog(qp);
	return rxe_qp_is_stopping(qp);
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
	if (err && rxe_qp_is_stopping(qp))
		return -ECANCELED;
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
	if (err && rxe_qp_is_stopping(qp))
		return RESPST_CLEANUP;
	if (err) {
		rxe_dbg_mr(mr, "dma-buf atomic failed, err = %d\n", err);
		return RESPST_ERR_RKEY_VIOLATION;
	}

	if (orig_val)
		*orig_val = atomic.original;

	return RESPST_NONE;
}
