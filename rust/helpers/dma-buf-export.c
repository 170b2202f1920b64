// SPDX-License-Identifier: GPL-2.0

#include <linux/io.h>
#include <linux/mm.h>
#include <linux/pci-p2pdma.h>
#include <linux/sched/signal.h>

__rust_helper int rust_helper_fatal_signal_pending(struct task_struct *task)
{
	return fatal_signal_pending(task);
}

__rust_helper void rust_helper_vm_flags_set(struct vm_area_struct *vma,
					    vm_flags_t flags)
{
	vm_flags_set(vma, flags);
}

__rust_helper pgprot_t rust_helper_io_pgprot_writecombine(pgprot_t prot)
{
	return pgprot_decrypted(pgprot_writecombine(prot));
}

#ifdef CONFIG_PCI_P2PDMA
__rust_helper void __iomem *rust_helper_ioremap_wc(phys_addr_t offset,
						   size_t size)
{
	return ioremap_wc(offset, size);
}

__rust_helper int rust_helper_pci_p2pdma_distance(struct pci_dev *provider,
						  struct device *client,
						  bool verbose)
{
	return pci_p2pdma_distance(provider, client, verbose);
}
#endif
