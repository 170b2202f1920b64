// SPDX-License-Identifier: GPL-2.0

#include <linux/hmm.h>
#include <linux/mmu_notifier.h>

#if defined(CONFIG_DEVICE_PRIVATE) && defined(CONFIG_HMM_MIRROR)
__rust_helper struct page *rust_helper_hmm_pfn_to_page(unsigned long hmm_pfn)
{
	return hmm_pfn_to_page(hmm_pfn);
}

__rust_helper struct folio *rust_helper_page_folio(struct page *page)
{
	return page_folio(page);
}

__rust_helper bool rust_helper_is_device_private_page(const struct page *page)
{
	return is_device_private_page(page);
}

__rust_helper bool rust_helper_folio_test_anon(const struct folio *folio)
{
	return folio_test_anon(folio);
}

__rust_helper bool rust_helper_is_zero_folio(const struct folio *folio)
{
	return is_zero_folio(folio);
}

__rust_helper bool rust_helper_is_huge_zero_folio(const struct folio *folio)
{
	return is_huge_zero_folio(folio);
}
#endif

#ifdef CONFIG_HMM_MIRROR
__rust_helper bool
rust_helper_mmu_notifier_range_blockable(const struct mmu_notifier_range *range)
{
	return mmu_notifier_range_blockable(range);
}

__rust_helper void
rust_helper_mmu_interval_set_seq(struct mmu_interval_notifier *interval_sub,
				 unsigned long cur_seq)
{
	mmu_interval_set_seq(interval_sub, cur_seq);
}

__rust_helper bool
rust_helper_mmu_interval_read_retry(struct mmu_interval_notifier *interval_sub,
				    unsigned long seq)
{
	return mmu_interval_read_retry(interval_sub, seq);
}
#endif
