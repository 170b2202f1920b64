// SPDX-License-Identifier: GPL-2.0-only

#include <linux/dma-buf.h>
#include <linux/dma-resv.h>
#include <linux/export.h>
#include <linux/mm.h>
#include <linux/sizes.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

/**
 * DOC: shared extents
 *
 * Userspace can attach to a buffer any number of times. If each attachment had
 * kernel mappings of its own, that would multiply page tables which nobody is
 * charged for. These helpers let &dma_buf_ops.map_cpu map each extent once, and
 * count its users. An invalidation ends all uses, so it leaves nothing stale.
 *
 * An exporter with an array of pages needs only dma_buf_map_cpu_pages() and
 * dma_buf_unmap_cpu_pages(). All helpers need the reservation lock.
 */

#define DMA_BUF_EXTENT_SIZE SZ_2M

struct dma_buf_extent {
	struct dma_buf_cpu_mapping mapping;
	unsigned long users;
};

static pgoff_t dma_buf_extent_index(const struct dma_buf_cpu_mapping *mapping)
{
	return (mapping->offset + mapping->size - 1) >> PAGE_SHIFT;
}

/**
 * dma_buf_get_extent - use an extent that is mapped already
 * @dmabuf:	[in]	the buffer
 * @offset:	[in]	a byte that the extent must hold
 * @mapping:	[out]	the extent
 *
 * If there is none, @mapping gets only the offset and the size of the extent to
 * make. The exporter may narrow that down to a piece that holds @offset, as long
 * as it picks the same piece for every byte in it.
 *
 * Return: true if there is one. dma_buf_put_extent() ends the use of it.
 */
bool dma_buf_get_extent(struct dma_buf *dmabuf, size_t offset,
			struct dma_buf_cpu_mapping *mapping)
{
	unsigned long index = offset >> PAGE_SHIFT;
	struct dma_buf_extent *extent;

	dma_resv_assert_held(dmabuf->resv);

	extent = xa_find(&dmabuf->cpu_extents, &index, ULONG_MAX, XA_PRESENT);
	if (extent && extent->mapping.offset <= offset) {
		extent->users++;
		*mapping = extent->mapping;
		return true;
	}

	offset = round_down(offset, DMA_BUF_EXTENT_SIZE);
	*mapping = (struct dma_buf_cpu_mapping) {
		.offset = offset,
		.size = min_t(size_t, DMA_BUF_EXTENT_SIZE, dmabuf->size - offset),
	};
	return false;
}
EXPORT_SYMBOL_NS_GPL(dma_buf_get_extent, "DMA_BUF");

/**
 * dma_buf_add_extent - share a new mapping
 * @dmabuf:	[in]	the buffer
 * @mapping:	[in]	what the exporter mapped after dma_buf_get_extent() failed
 *
 * Return: 0, which counts as one use, or a negative error code.
 */
int dma_buf_add_extent(struct dma_buf *dmabuf,
		       const struct dma_buf_cpu_mapping *mapping)
{
	struct dma_buf_extent *extent;
	int ret;

	dma_resv_assert_held(dmabuf->resv);

	extent = kmalloc_obj(*extent);
	if (!extent)
		return -ENOMEM;

	extent->mapping = *mapping;
	extent->users = 1;
	ret = xa_insert(&dmabuf->cpu_extents, dma_buf_extent_index(mapping),
			extent, GFP_KERNEL);
	if (ret)
		kfree(extent);
	return ret;
}
EXPORT_SYMBOL_NS_GPL(dma_buf_add_extent, "DMA_BUF");

/**
 * dma_buf_put_extent - end one use of an extent
 * @dmabuf:	[in]	the buffer
 * @mapping:	[in]	the extent
 *
 * Return: true if that was the last use, and the exporter has to unmap it.
 */
bool dma_buf_put_extent(struct dma_buf *dmabuf,
			const struct dma_buf_cpu_mapping *mapping)
{
	pgoff_t index = dma_buf_extent_index(mapping);
	struct dma_buf_extent *extent = xa_load(&dmabuf->cpu_extents, index);

	dma_resv_assert_held(dmabuf->resv);

	if (WARN_ON(!extent) || --extent->users)
		return false;

	kfree(xa_erase(&dmabuf->cpu_extents, index));
	return true;
}
EXPORT_SYMBOL_NS_GPL(dma_buf_put_extent, "DMA_BUF");

/**
 * dma_buf_vmap_extent - map the pages of a new extent, and share the mapping
 * @dmabuf:	[in]	the buffer
 * @pages:	[in]	the pages of the extent
 * @prot:	[in]	their protection
 * @mapping:	[in,out] what dma_buf_get_extent() left when it failed
 *
 * Return: 0, which dma_buf_unmap_cpu_pages() undoes, or a negative error code.
 */
int dma_buf_vmap_extent(struct dma_buf *dmabuf, struct page **pages,
			pgprot_t prot, struct dma_buf_cpu_mapping *mapping)
{
	void *vaddr = vmap(pages, mapping->size >> PAGE_SHIFT, VM_MAP, prot);
	int ret;

	if (!vaddr)
		return -ENOMEM;

	iosys_map_set_vaddr(&mapping->map, vaddr);
	ret = dma_buf_add_extent(dmabuf, mapping);
	if (ret)
		vunmap(vaddr);
	return ret;
}
EXPORT_SYMBOL_NS_GPL(dma_buf_vmap_extent, "DMA_BUF");

/**
 * dma_buf_map_cpu_pages - &dma_buf_ops.map_cpu for an array of pages
 * @dmabuf:	[in]	the buffer
 * @pages:	[in]	all the pages of the buffer
 * @prot:	[in]	their protection
 * @offset:	[in]	a byte that the extent must hold
 * @mapping:	[out]	the extent
 *
 * Return: 0, which dma_buf_unmap_cpu_pages() undoes, or a negative error code.
 */
int dma_buf_map_cpu_pages(struct dma_buf *dmabuf, struct page **pages,
			  pgprot_t prot, size_t offset,
			  struct dma_buf_cpu_mapping *mapping)
{
	if (dma_buf_get_extent(dmabuf, offset, mapping))
		return 0;

	return dma_buf_vmap_extent(dmabuf, pages + (mapping->offset >> PAGE_SHIFT),
				   prot, mapping);
}
EXPORT_SYMBOL_NS_GPL(dma_buf_map_cpu_pages, "DMA_BUF");

/**
 * dma_buf_unmap_cpu_pages - &dma_buf_ops.unmap_cpu for extents made of pages
 * @attach:	[in]	attachment that the mapping was made through
 * @mapping:	[in]	the extent
 */
void dma_buf_unmap_cpu_pages(struct dma_buf_attachment *attach,
			     struct dma_buf_cpu_mapping *mapping)
{
	if (dma_buf_put_extent(attach->dmabuf, mapping))
		vunmap(mapping->map.vaddr);
}
EXPORT_SYMBOL_NS_GPL(dma_buf_unmap_cpu_pages, "DMA_BUF");
