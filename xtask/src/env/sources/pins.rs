// SPDX-License-Identifier: GPL-2.0

//! The upstream releases that the harness builds, and what their tarballs must be.

use super::succession::Succession;

/// The `.orig` tarball of one of Debian's source packages.
pub struct Pin {
    pub package: &'static str,
    pub version: &'static str,
    pub compression: &'static str,
    pub sha256: &'static str,
    /// Only its name in Debian's snapshots.
    pub sha1: &'static str,
    pub(super) succession: Succession,
}

pub const LINUX: Pin = Pin {
    package: "linux",
    version: "7.3.8",
    compression: "xz",
    sha256: "f9be298f48c1a56efb1ca6acd797b03c639f7d50c49637ea77de1ed97fc58a3c",
    sha1: "386da9ed493072e6e9ecc13b791b930b4612938d",
    succession: Succession::Branch,
};

/// What Debian removes from kernel.org's tarball.
pub const LINUX_REMOVED: [&str; 6] = [
    "Documentation/netlabel/draft-ietf-cipso-ipsecurity-01.txt",
    "arch/powerpc/platforms/8xx/micropatch.c",
    "drivers/media/usb/dvb-usb/af9005-script.h",
    "drivers/video/fbdev/nvidia",
    "drivers/video/fbdev/riva",
    "tools/testing/selftests/tc-testing/action-ebpf",
];
/// Stands for the files and links in [`LINUX`]. The error for a wrong tarball prints its value.
pub const LINUX_CONTENT: &str = "66452a24d35efd1168d3ebb6122410fa0ba41fc7b300c99bf58a28c0296f21b0";

pub const RDMA_CORE: Pin = Pin {
    package: "rdma-core",
    version: "65.0",
    compression: "gz",
    sha256: "f6ba3d8b2c4aa334c5c883c1ad0772de339011123cff4fb1db32ae7a443fb7ca",
    sha1: "5bbc3a48106801d57287946d55b5cc1bbc55ee20",
    succession: Succession::Next,
};

/// The rdma-core of the root, to which the patches apply as well.
pub const ROOT_RDMA_CORE: Pin = Pin {
    version: "56.1",
    sha256: "63ce7f2baa7242c2dbc76375dac957c420187dd27f8c5e148efc07971ee522a8",
    sha1: "bd9b34c6ed01f6b4252e288c66ade83c27a98382",
    succession: Succession::Branch,
    ..RDMA_CORE
};

/// The perftest of the root, which the guest also has built for CUDA.
pub const PERFTEST: Pin = Pin {
    package: "perftest",
    version: "25.01.0+0.80",
    compression: "gz",
    sha256: "54e86b131f0b06862b8b9cd692739737295463cfef467bdda5f5aa3dae8c5b05",
    sha1: "f62e7d514c90b73c7ba8187c86e51f658a7d5aac",
    succession: Succession::Branch,
};

impl Pin {
    pub fn file(&self) -> String {
        let (package, version) = (self.package, self.version);
        format!("{package}_{version}.orig.tar.{}", self.compression)
    }
}
