# SPDX-License-Identifier: GPL-2.0
obj-$(CONFIG_EDU_DMABUF) += edu_dmabuf.o
