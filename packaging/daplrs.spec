# For packaging/rpm, which gives the version, and the portable build as `built`.
Name: daplrs
Version: %{daplrs_version}
Release: 1
Summary: uDAPL (DAT 2.0 and 1.2) provider over verbs, rdma_cm and plain TCP
License: MIT

# The files are stripped already. The payload is one that RHEL 7's rpm can read.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w9.gzdio
# The registries in this folder are private until daplrs-libdat links to them.
%global __provides_exclude_from ^/usr/lib64/daplrs/

%description
A provider for libdat2 that takes the place of the stock one through one line
in dat.conf, and dtest-rs, which tests a fabric and diagnoses a node. A libdat2,
a libdat for DAT 1.2 and their headers are included, outside the system's paths.

The package leaves dat.conf alone: run "dtest-rs conf --add".

%package libdat
Summary: The libdat2, libdat and DAT headers of daplrs, in the system's paths
Requires: daplrs = %{version}-%{release}
Provides: libdat2.so.2()(64bit)
Provides: libdat2.so.2(DAT_2.0)(64bit)
Provides: libdat.so.1()(64bit)
Provides: libdat.so.1(DAT_1.2)(64bit)
Conflicts: dapl, dapl-devel, libdat2-2, compat-dapl, compat-dapl-devel

%description libdat
Makes the registries of daplrs those that every DAT 2.0 and 1.2 program loads,
for a system that has no dapl package.

%install
cd %{tree}
BUILT=%{built} packaging/install %{buildroot} /usr /usr/lib64
packaging/link-libdat %{buildroot} /usr /usr/lib64
cp LICENSE README.md docs/*.md docs/*.png docs/*.svg %{buildroot}/usr/share/doc/daplrs
gzip -9n %{buildroot}/usr/share/man/man?/*

%post -p /sbin/ldconfig
%postun -p /sbin/ldconfig
%post libdat -p /sbin/ldconfig
%postun libdat -p /sbin/ldconfig

%files
/usr/bin/dtest-rs
/usr/include/daplrs.h
/usr/include/daplrs
/usr/lib64/daplrs
/usr/lib64/libdaplrs.so*
/usr/lib64/pkgconfig/*.pc
/usr/share/bash-completion/completions/dtest-rs
/usr/share/fish/vendor_completions.d/dtest-rs.fish
/usr/share/zsh/site-functions/_dtest-rs
%doc /usr/share/doc/daplrs
%doc /usr/share/man/man?/*

%files libdat
/usr/include/dat
/usr/include/dat2
/usr/lib64/libdat.so*
/usr/lib64/libdat2.so*
