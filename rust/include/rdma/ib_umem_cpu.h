/* SPDX-License-Identifier: GPL-2.0 */
/*
 * dma-buf regions for software RDMA devices, which copy with the CPU.
 *
 * If the exporter has &dma_buf_ops.map_cpu, the buffer stays free to move: it
 * is mapped extent by extent as it is touched, and again after each move. Any
 * other buffer is pinned, and an invalidation revokes the region.
 *
 * No access waits for a move or for the reservation lock. It stops short, and
 * the driver puts it in a queue and has ib_umem_cpu_serve() called.
 */

#ifndef IB_UMEM_CPU_H
#define IB_UMEM_CPU_H

#include <linux/spinlock_types.h>
#include <linux/types.h>

struct ib_device;
struct ib_umem_cpu;

/**
 * struct ib_umem_cpu_ops - callbacks of the driver
 * @faulted: an access mapped an extent. Optional, and called under the
 *	reservation lock.
 * @invalidated: the exporter invalidated the region, mapped or not. Optional,
 *	and called under the reservation lock.
 * @ready: have ib_umem_cpu_serve() called. This may run in an interrupt.
 * @wanted: unless the queue is empty, set @offset to the place in the region at
 *	which its first access has stopped, and return true.
 * @resume: if the first access in the queue has stopped at @offset, fail it with
 *	@err, or if that is 0, go on with it. It then gets past @offset, and
 *	stays in the queue if it stops again.
 *
 * Only ib_umem_cpu_serve() calls @wanted and @resume, maybe under the
 * reservation lock. An access may leave the queue at any time.
 */
struct ib_umem_cpu_ops {
	void (*faulted)(void *ctx);
	void (*invalidated)(void *ctx);
	void (*ready)(void *ctx);
	bool (*wanted)(void *ctx, u64 *offset);
	void (*resume)(void *ctx, u64 offset, int err);
};

/**
 * enum ib_umem_cpu_opcode - what an atomic operation does to the word
 * @IB_UMEM_CPU_COMPARE_SWAP: store the operand if the word is as expected
 * @IB_UMEM_CPU_FETCH_ADD: add the operand
 * @IB_UMEM_CPU_STORE: store the operand, after all earlier accesses
 */
enum ib_umem_cpu_opcode {
	IB_UMEM_CPU_COMPARE_SWAP,
	IB_UMEM_CPU_FETCH_ADD,
	IB_UMEM_CPU_STORE,
};

/**
 * struct ib_umem_cpu_atomic - an atomic operation on an aligned 64-bit word
 * @opcode: the operation
 * @compare: the expected value, for IB_UMEM_CPU_COMPARE_SWAP
 * @operand: the value to store or add
 * @original: set to the word as it was, or to 0 for IB_UMEM_CPU_STORE
 * @lock: what makes the driver's atomics atomic among themselves, since I/O
 *	memory has no atomic instructions. Taken with spin_lock() once the word
 *	is mapped.
 */
struct ib_umem_cpu_atomic {
	enum ib_umem_cpu_opcode opcode;
	u64 compare;
	u64 operand;
	u64 original;
	spinlock_t *lock;
};

/**
 * ib_umem_cpu_get - import a range of a dma-buf
 * @device: the importer, which must outlive the region
 * @offset: where the region starts in the buffer
 * @size: the length of the region
 * @fd: the dma-buf
 * @writable: whether the region will be written
 * @ops: the driver's callbacks, which must outlive the region
 * @ctx: their argument
 *
 * Return: the region, or an ERR_PTR() of -EBADF if @fd is not open, -EINVAL if
 * it is no dma-buf or the range is empty or outside it, -EACCES if it is
 * read-only and @writable is set, -EOPNOTSUPP if the CPU cannot reach it, -EIO
 * or -ETIMEDOUT if it has to be pinned and a move fails or does not end, or an
 * error of the exporter.
 */
struct ib_umem_cpu *ib_umem_cpu_get(struct ib_device *device, u64 offset,
				    u64 size, int fd, bool writable,
				    const struct ib_umem_cpu_ops *ops,
				    void *ctx);

/**
 * ib_umem_cpu_map - map a range of a region ahead of its use
 * @umem: the region
 * @offset: where to start, counted from the start of the region
 * @len: how many bytes
 *
 * No byte is touched. The range stays mapped until the next invalidation.
 *
 * Context: As for ib_umem_cpu_read().
 *
 * Return: as for ib_umem_cpu_read(), for the bytes that are now mapped.
 */
ssize_t ib_umem_cpu_map(struct ib_umem_cpu *umem, u64 offset, size_t len);

/**
 * ib_umem_cpu_read - copy out of a region
 * @umem: the region
 * @offset: where to start, counted from the start of the region
 * @dst: where to put the bytes, not NULL even if there are none
 * @len: how many bytes
 *
 * Context: May sleep, and tries to take the buffer's reservation lock.
 *
 * Return: the number of bytes copied, which is less than @len if the rest has to
 * wait. Or -EINVAL for a range outside the region, -ENODEV if the region is
 * revoked, -EIO after a move that failed, or an error of the exporter. Some
 * bytes may have been copied then too.
 */
ssize_t ib_umem_cpu_read(struct ib_umem_cpu *umem, u64 offset, void *dst,
			 size_t len);

/**
 * ib_umem_cpu_write - copy into a region
 * @umem: the region
 * @offset: where to start, counted from the start of the region
 * @src: the bytes, not NULL even if there are none
 * @len: how many bytes
 *
 * On return, the writes have arrived, even in write-combining or I/O memory.
 *
 * Context: As for ib_umem_cpu_read().
 *
 * Return: as for ib_umem_cpu_read(), or -EACCES if the region is not writable.
 */
ssize_t ib_umem_cpu_write(struct ib_umem_cpu *umem, u64 offset, const void *src,
			  size_t len);

/**
 * ib_umem_cpu_do_atomic - apply an atomic operation to a region
 * @umem: the region
 * @offset: the word, counted from the start of the region
 * @atomic: the operation
 *
 * Context: As for ib_umem_cpu_read().
 *
 * Return: 0, -EAGAIN if it has to wait, -EINVAL if the word is not aligned in
 * the buffer, or an error of ib_umem_cpu_write(). On failure the word is
 * unchanged.
 */
int ib_umem_cpu_do_atomic(struct ib_umem_cpu *umem, u64 offset,
			  struct ib_umem_cpu_atomic *atomic);

/**
 * ib_umem_cpu_serve - work on the accesses that wait for a region
 * @umem: the region
 *
 * The driver has this called after it has added to its queue, and whenever
 * &ib_umem_cpu_ops.ready asks. While the buffer moves, this returns and has
 * &ib_umem_cpu_ops.ready called at the end of the move. Only if the next move
 * gets in first does it wait itself, for as long as the queue is not empty.
 *
 * Context: Waits for the reservation lock, so it belongs in a work item that
 * nothing else depends on.
 */
void ib_umem_cpu_serve(struct ib_umem_cpu *umem);

/**
 * ib_umem_cpu_release - free a region that is no longer accessed or served
 * @umem: the region
 *
 * On return no callback is running, and none will.
 */
void ib_umem_cpu_release(struct ib_umem_cpu *umem);

#endif /* IB_UMEM_CPU_H */
