// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/*
 * The chunks of an implicit ODP MR.
 *
 * Such an MR covers a whole address space, and its umem has no pages. They are
 * in child umems, one for each aligned chunk in which there has been a fault. A
 * chunk only mirrors the page tables, so it can go whenever nobody is using it.
 *
 * A notifier cannot remove itself. So an invalidation marks its chunk, and a
 * sweep frees the marked chunks that have no page. A work item sweeps, and so
 * does whoever adds a chunk, which keeps empty ones from piling up.
 *
 * The lock order is rxe_implicit.lock, a chunk's umem_mutex, and the lock of the
 * xarray. The first is held across waits for the mm, so no QP's task takes it.
 */

#include <linux/hmm.h>
#include <linux/sched/mm.h>

#include <rdma/ib_umem_odp.h>

#include "rxe.h"

#define RXE_CHUNK_PAGES		(RXE_ODP_CHUNK_SIZE >> PAGE_SHIFT)
#define RXE_CHUNK_MAYBE_EMPTY	XA_MARK_0

/* One sweep serves a burst of invalidations, and a page may soon be back. */
#define RXE_SWEEP_DELAY		(HZ / 10)

/* The zero page makes any number of chunks non-empty at no cost to the process.
 * Once all the chunks of the host cover this many times its RAM, an MR that has
 * RXE_MIN_CHUNKS gives up one for each that it adds.
 */
#define RXE_CHUNK_RAM_RATIO	4
#define RXE_MIN_CHUNKS		16

static atomic_long_t rxe_chunks = ATOMIC_LONG_INIT(0);

struct rxe_implicit {
	struct ib_umem_odp	*root;
	struct xarray		chunks;
	struct delayed_work	sweeper;

	struct mutex		lock;	/* for adding and freeing chunks */
	unsigned long		count;
	unsigned long		victim;	/* the index that was last given up */
};

struct rxe_chunk {
	struct rxe_implicit	*imp;
	struct ib_umem_odp	*umem_odp;
	unsigned int		users;	/* under the lock of the xarray */
};

static unsigned long rxe_chunk_index(struct rxe_chunk *chunk)
{
	return ib_umem_start(chunk->umem_odp) / RXE_ODP_CHUNK_SIZE;
}

static void rxe_sweep_soon(struct rxe_implicit *imp)
{
	queue_delayed_work(rxe_fault_wq, &imp->sweeper, RXE_SWEEP_DELAY);
}

static bool rxe_chunk_invalidate(struct mmu_interval_notifier *mni,
				 const struct mmu_notifier_range *range,
				 unsigned long cur_seq)
{
	struct ib_umem_odp *umem_odp =
		container_of(mni, struct ib_umem_odp, notifier);
	struct rxe_chunk *chunk;

	if (!rxe_mn_ops.invalidate(mni, range, cur_seq))
		return false;

	/* Pairs with rxe_chunk_add(), which has yet to mark it if it is NULL. */
	chunk = smp_load_acquire(&umem_odp->private);
	if (chunk) {
		xa_set_mark(&chunk->imp->chunks, rxe_chunk_index(chunk),
			    RXE_CHUNK_MAYBE_EMPTY);
		rxe_sweep_soon(chunk->imp);
	}

	return true;
}

static const struct mmu_interval_notifier_ops rxe_chunk_mn_ops = {
	.invalidate = rxe_chunk_invalidate,
};

static bool rxe_chunk_is_empty(struct rxe_chunk *chunk)
{
	unsigned long i;

	lockdep_assert_held(&chunk->umem_odp->umem_mutex);

	for (i = 0; i < RXE_CHUNK_PAGES; i++)
		if (chunk->umem_odp->map.pfn_list[i] & HMM_PFN_VALID)
			return false;

	return true;
}

/* Takes a chunk out of the xarray, unless it is in use. */
static bool rxe_chunk_unlink(struct rxe_chunk *chunk)
{
	struct xarray *chunks = &chunk->imp->chunks;
	bool idle;

	xa_lock(chunks);
	idle = !chunk->users;
	if (idle)
		__xa_erase(chunks, rxe_chunk_index(chunk));
	xa_unlock(chunks);

	return idle;
}

static void rxe_chunk_free(struct rxe_chunk *chunk)
{
	struct rxe_implicit *imp = chunk->imp;

	ib_umem_odp_release(chunk->umem_odp);
	kfree(chunk);

	imp->count--;
	atomic_long_dec(&rxe_chunks);
	rxe_counter_inc(to_rdev(imp->root->umem.ibdev), RXE_CNT_ODP_CHUNK_FREES);
}

/* An empty chunk that is in use keeps its mark for rxe_implicit_put(). */
static void rxe_sweep(struct rxe_implicit *imp)
{
	struct rxe_chunk *chunk;
	unsigned long index;

	lockdep_assert_held(&imp->lock);

	xa_for_each_marked(&imp->chunks, index, chunk, RXE_CHUNK_MAYBE_EMPTY) {
		bool unlinked = false;

		mutex_lock(&chunk->umem_odp->umem_mutex);
		if (rxe_chunk_is_empty(chunk))
			unlinked = rxe_chunk_unlink(chunk);
		else
			xa_clear_mark(&imp->chunks, index, RXE_CHUNK_MAYBE_EMPTY);
		mutex_unlock(&chunk->umem_odp->umem_mutex);

		if (unlinked)
			rxe_chunk_free(chunk);
		cond_resched();
	}
}

static void rxe_sweep_work(struct work_struct *work)
{
	struct rxe_implicit *imp =
		container_of(work, struct rxe_implicit, sweeper.work);

	guard(mutex)(&imp->lock);
	rxe_sweep(imp);
}

static bool rxe_over_limit(struct rxe_implicit *imp)
{
	unsigned long limit =
		totalram_pages() / RXE_CHUNK_PAGES * RXE_CHUNK_RAM_RATIO;

	return imp->count >= RXE_MIN_CHUNKS &&
	       atomic_long_read(&rxe_chunks) >= limit;
}

/* Frees one chunk that is not in use. The chunks take turns, by address. */
static void rxe_give_up_chunk(struct rxe_implicit *imp)
{
	struct rxe_chunk *chunk;
	unsigned long tries;

	lockdep_assert_held(&imp->lock);

	for (tries = imp->count; tries; tries--) {
		chunk = xa_find_after(&imp->chunks, &imp->victim, ULONG_MAX,
				      XA_PRESENT);
		if (!chunk) {
			imp->victim = 0;
			chunk = xa_find(&imp->chunks, &imp->victim, ULONG_MAX,
					XA_PRESENT);
		}

		if (rxe_chunk_unlink(chunk)) {
			rxe_chunk_free(chunk);
			return;
		}
	}
}

/* Returns the umem of a new chunk that has one user. */
static struct ib_umem_odp *rxe_chunk_add(struct rxe_implicit *imp,
					 unsigned long va)
{
	struct ib_umem_odp *umem_odp;
	struct rxe_chunk *chunk;
	int err;

	lockdep_assert_held(&imp->lock);

	chunk = kzalloc_obj(*chunk);
	if (!chunk)
		return ERR_PTR(-ENOMEM);

	umem_odp = ib_umem_odp_alloc_child(imp->root,
					   round_down(va, RXE_ODP_CHUNK_SIZE),
					   RXE_ODP_CHUNK_SIZE, &rxe_chunk_mn_ops);
	if (IS_ERR(umem_odp)) {
		kfree(chunk);
		return umem_odp;
	}

	chunk->imp = imp;
	chunk->umem_odp = umem_odp;
	chunk->users = 1;
	/* Pairs with rxe_chunk_invalidate(), which can already be called. */
	smp_store_release(&umem_odp->private, chunk);

	imp->count++;
	atomic_long_inc(&rxe_chunks);
	rxe_counter_inc(to_rdev(imp->root->umem.ibdev), RXE_CNT_ODP_CHUNK_ALLOCS);

	err = xa_insert(&imp->chunks, rxe_chunk_index(chunk), chunk, GFP_KERNEL);
	if (err) {
		rxe_chunk_free(chunk);
		return ERR_PTR(err);
	}

	xa_set_mark(&imp->chunks, rxe_chunk_index(chunk), RXE_CHUNK_MAYBE_EMPTY);

	return umem_odp;
}

/**
 * rxe_implicit_find - take the chunk at an address into use, without waiting
 * @imp: the MR's chunks
 * @va: the address
 *
 * Return: the chunk's umem for rxe_implicit_put(), or NULL if there is none.
 */
struct ib_umem_odp *rxe_implicit_find(struct rxe_implicit *imp, u64 va)
{
	struct rxe_chunk *chunk;

	if (overflows_type(va, unsigned long))
		return NULL;

	xa_lock(&imp->chunks);
	chunk = xa_load(&imp->chunks, (unsigned long)va / RXE_ODP_CHUNK_SIZE);
	if (chunk)
		chunk->users++;
	xa_unlock(&imp->chunks);

	return chunk ? chunk->umem_odp : NULL;
}

/**
 * rxe_implicit_get - take the chunk at an address into use, or add it
 * @imp: the MR's chunks
 * @va: the address, which need not be mapped
 *
 * Context: May wait for mmap_lock and for invalidations.
 *
 * Return: the chunk's umem for rxe_implicit_put(), or an ERR_PTR().
 */
struct ib_umem_odp *rxe_implicit_get(struct rxe_implicit *imp, u64 va)
{
	struct ib_umem_odp *umem_odp;

	/* The end of the last chunk would wrap. */
	if (va > ULONG_MAX - RXE_ODP_CHUNK_SIZE)
		return ERR_PTR(-EFAULT);

	guard(mutex)(&imp->lock);

	umem_odp = rxe_implicit_find(imp, va);
	if (umem_odp)
		return umem_odp;

	rxe_sweep(imp);
	if (rxe_over_limit(imp))
		rxe_give_up_chunk(imp);

	return rxe_chunk_add(imp, va);
}

void rxe_implicit_put(struct ib_umem_odp *umem_odp)
{
	struct rxe_chunk *chunk = umem_odp->private;
	struct rxe_implicit *imp = chunk->imp;

	xa_lock(&imp->chunks);
	if (!--chunk->users && xa_get_mark(&imp->chunks, rxe_chunk_index(chunk),
					   RXE_CHUNK_MAYBE_EMPTY))
		rxe_sweep_soon(imp);
	xa_unlock(&imp->chunks);
}

/* @root is an implicit umem of the current task, and must outlive the result. */
struct rxe_implicit *rxe_implicit_alloc(struct ib_umem_odp *root)
{
	struct rxe_implicit *imp;

	imp = kzalloc_obj(*imp);
	if (!imp)
		return NULL;

	/* Only a notifier holds the mm, and the file can outlive the process. */
	mmgrab(root->umem.owning_mm);
	imp->root = root;
	xa_init(&imp->chunks);
	INIT_DELAYED_WORK(&imp->sweeper, rxe_sweep_work);
	mutex_init(&imp->lock);

	return imp;
}

/* No chunk is in use, and none will be. */
void rxe_implicit_free(struct rxe_implicit *imp)
{
	struct rxe_chunk *chunk;
	unsigned long index;

	disable_delayed_work_sync(&imp->sweeper);

	xa_for_each(&imp->chunks, index, chunk) {
		rxe_chunk_free(chunk);
		cond_resched();
	}

	xa_destroy(&imp->chunks);
	mutex_destroy(&imp->lock);
	mmdrop(imp->root->umem.owning_mm);
	kfree(imp);
}
