// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/*
 * Waiting for memory that is not there.
 *
 * A task never sleeps on an MR. It copies the access into a fault, puts that in
 * the MR's queue, undoes what it has done for the packet, and returns. It is
 * then parked: it holds no worker and no reference to anything but the fault.
 *
 * Each such MR has a waiter, a work item that makes the memory present and then
 * carries out the accesses before the memory can go again. The task is woken,
 * goes through the same packet once more, and collects the result where it
 * would have made the access.
 *
 * The lock order is whatever keeps the memory present, rxe_fault.lock, and
 * rxe_dev.fault_lock.
 */

#include "rxe.h"

/* How long one request may wait, in all */
#define RXE_WAIT_LIMIT		(10 * HZ)

/* A wait that gets its memory sooner than this is progress, and is not counted.
 * A large transfer may have any number of those.
 */
#define RXE_WAIT_BRIEF		(HZ / 4)

static void rxe_fault_free(struct kref *ref)
{
	struct rxe_fault *fault = container_of(ref, struct rxe_fault, ref);

	mutex_destroy(&fault->lock);
	kfree(fault);
}

void rxe_fault_put(struct rxe_fault *fault)
{
	kref_put(&fault->ref, rxe_fault_free);
}

/* The qp may have lost its last reference, but has yet to cancel the fault. */
static void rxe_fault_wake(struct rxe_fault *fault)
{
	struct rxe_qp *qp;

	if (fault->sleeper) {
		complete(fault->sleeper);
		return;
	}

	qp = fault->task->qp;
	if (rxe_get(qp)) {
		rxe_sched_task(fault->task);
		rxe_put(qp);
	}
}

static void rxe_fault_expired(struct timer_list *t)
{
	struct rxe_fault *fault = timer_container_of(fault, t, deadline);

	rxe_fault_wake(fault);
}

static void rxe_fault_end(struct rxe_fault *fault, int status)
{
	lockdep_assert_held(&fault->lock);

	scoped_guard(spinlock, &fault->rxe->fault_lock)
		list_del_init(&fault->link);
	fault->status = status;
	fault->elapsed = jiffies - fault->start;
	WRITE_ONCE(fault->over, true);
}

static struct rxe_fault *rxe_fault_alloc(struct rxe_mr *mr,
					 const struct rxe_io *io, u32 size)
{
	struct rxe_fault *fault;

	fault = kzalloc_flex(*fault, data, io->buf ? size : 0);
	if (!fault)
		return NULL;

	kref_init(&fault->ref);
	mutex_init(&fault->lock);
	fault->rxe = to_rdev(mr->ibmr.device);
	fault->start = jiffies;
	fault->size = size;
	fault->io = *io;

	return fault;
}

static void rxe_fault_queue(struct rxe_fault *fault, struct rxe_mr *mr)
{
	scoped_guard(spinlock, &fault->rxe->fault_lock)
		list_add_tail(&fault->link, &mr->faults);
	queue_work(rxe_fault_wq, &mr->waiter);
}

void rxe_wait_init(struct rxe_wait *wait, struct rxe_task *task)
{
	wait->task = task;
	__skb_queue_head_init(&wait->backlog);
}

/**
 * rxe_wait_start - park a task, and leave an access to the MR's waiter
 * @wait: the task's, with no fault
 * @mr: the MR, to which the caller holds a reference
 * @io: what is left of the access
 * @done: how many bytes before @io->buf have been copied for this packet
 *
 * Return: -EAGAIN, or -ENOMEM.
 */
int rxe_wait_start(struct rxe_wait *wait, struct rxe_mr *mr,
		   const struct rxe_io *io, u32 done)
{
	struct rxe_dev *rxe = to_rdev(mr->ibmr.device);
	u32 size = done + io->length;
	struct rxe_fault *fault;

	fault = rxe_fault_alloc(mr, io, size);
	if (!fault)
		return -ENOMEM;

	fault->task = wait->task;
	if (io->buf) {
		/* the rest of a read's buffer is not initialized yet */
		memcpy(fault->data, io->buf - done,
		       io->op == RXE_IO_WRITE ? size : done);
		fault->io.buf = fault->data + done;
	}

	fault->touch_only = wait->touch_only;
	timer_setup(&fault->deadline, rxe_fault_expired, 0);
	mod_timer(&fault->deadline,
		  fault->start + RXE_WAIT_LIMIT - wait->waited);
	wait->fault = fault;

	rxe_fault_queue(fault, mr);
	rxe_counter_inc(rxe, RXE_CNT_MR_WAITS);

	return -EAGAIN;
}

bool __rxe_wait_parked(struct rxe_wait *wait)
{
	return !READ_ONCE(wait->fault->over) &&
	       timer_pending(&wait->fault->deadline);
}

/* On return, the waiter is done with the fault and will not start on it. */
static struct rxe_fault *rxe_wait_end(struct rxe_wait *wait)
{
	struct rxe_fault *fault = wait->fault;
	unsigned long elapsed;
	bool in_vain = false;

	scoped_guard(mutex, &fault->lock)
		if (!fault->over)
			rxe_fault_end(fault, -EFAULT);
	timer_delete_sync(&fault->deadline);

	if (fault->touch_only) {
		/* the page went again before the task got to it */
		in_vain = fault->io.iova == wait->touched;
		wait->touched = fault->io.iova;
	}

	elapsed = in_vain ? jiffies - fault->start : fault->elapsed;
	if (fault->status || in_vain || elapsed >= RXE_WAIT_BRIEF)
		wait->waited = min(wait->waited + elapsed, RXE_WAIT_LIMIT);
	wait->fault = NULL;
	WRITE_ONCE(wait->full, false);

	return fault;
}

/**
 * rxe_wait_collect - take the result of a wait that is over
 * @wait: the task's, with a fault and no longer parked
 * @buf: the buffer of the access that is being repeated, or NULL
 * @length: the length of that access
 *
 * Return: how many bytes of it are done, or -EFAULT.
 */
int rxe_wait_collect(struct rxe_wait *wait, void *buf, u32 length)
{
	struct rxe_fault *fault = rxe_wait_end(wait);
	/* user space can change a send wqe under us */
	int done = min(fault->size - fault->io.length, length);

	if (fault->status)
		done = -EFAULT;
	else if (fault->io.buf && fault->io.op != RXE_IO_WRITE && buf)
		memcpy(buf, fault->data, done);

	rxe_fault_put(fault);
	return done;
}

void __rxe_wait_cancel(struct rxe_wait *wait)
{
	rxe_fault_put(rxe_wait_end(wait));
}

/**
 * rxe_wait_sleep - leave an access to the MR's waiter, and sleep until it is made
 * @mr: the MR, to which the caller holds a reference
 * @io: what is left of the access, which has no buffer
 *
 * Return: 0, -ENOMEM, -ETIMEDOUT, -EINTR, or the error of the access.
 */
int rxe_wait_sleep(struct rxe_mr *mr, const struct rxe_io *io)
{
	DECLARE_COMPLETION_ONSTACK(over);
	struct rxe_fault *fault;
	long left;
	int err;

	fault = rxe_fault_alloc(mr, io, io->length);
	if (!fault)
		return -ENOMEM;

	fault->sleeper = &over;
	rxe_fault_queue(fault, mr);
	left = wait_for_completion_killable_timeout(&over, RXE_WAIT_LIMIT);

	/* The waiter only uses the completion under this lock. */
	mutex_lock(&fault->lock);
	if (!fault->over)
		rxe_fault_end(fault, left ? -EINTR : -ETIMEDOUT);
	err = fault->status;
	mutex_unlock(&fault->lock);

	rxe_fault_put(fault);
	return err;
}

void rxe_mr_init_faults(struct rxe_mr *mr, work_func_t serve)
{
	INIT_LIST_HEAD(&mr->faults);
	INIT_WORK(&mr->waiter, serve);
}

static int rxe_io_skip(struct rxe_mr *mr, struct rxe_io *io)
{
	return 0;
}

/* Has the tasks that wait for an MR look it up again, as its rights changed. */
void rxe_mr_restart_faults(struct rxe_mr *mr)
{
	struct rxe_fault *fault;
	size_t count;

	scoped_guard(spinlock, &to_rdev(mr->ibmr.device)->fault_lock)
		count = list_count_nodes(&mr->faults);

	while (count-- && (fault = rxe_fault_first(mr))) {
		rxe_fault_run(fault, mr, rxe_io_skip);
		rxe_fault_put(fault);
	}
}

/* Fails what waits for an MR that no task can find any more. */
void rxe_mr_end_faults(struct rxe_mr *mr)
{
	struct rxe_fault *fault;

	while ((fault = rxe_fault_first(mr))) {
		rxe_fault_run(fault, mr, NULL);
		rxe_fault_put(fault);
	}

	disable_work_sync(&mr->waiter);
}

/* Returns the oldest fault of an MR with a reference, or NULL. */
struct rxe_fault *rxe_fault_first(struct rxe_mr *mr)
{
	struct rxe_fault *fault;

	guard(spinlock)(&to_rdev(mr->ibmr.device)->fault_lock);

	fault = list_first_entry_or_null(&mr->faults, struct rxe_fault, link);
	if (fault)
		kref_get(&fault->ref);

	return fault;
}

/**
 * rxe_fault_run - carry out or fail a fault, and wake its task
 * @fault: the fault
 * @mr: its MR
 * @attempt: makes the access, or NULL if the memory cannot be had. If it gives
 *	-EAGAIN, the fault stays in the queue.
 */
void rxe_fault_run(struct rxe_fault *fault, struct rxe_mr *mr,
		   int (*attempt)(struct rxe_mr *mr, struct rxe_io *io))
{
	int err = -EFAULT;

	guard(mutex)(&fault->lock);

	if (fault->over)
		return;

	if (attempt)
		err = fault->touch_only ? 0 : attempt(mr, &fault->io);
	if (err == -EAGAIN)
		return;

	rxe_fault_end(fault, err);
	rxe_fault_wake(fault);
}

/* Lets the other faults of the MR go first. */
void rxe_fault_defer(struct rxe_fault *fault, struct rxe_mr *mr)
{
	guard(spinlock)(&to_rdev(mr->ibmr.device)->fault_lock);

	if (!list_empty(&fault->link))
		list_move_tail(&fault->link, &mr->faults);
}
