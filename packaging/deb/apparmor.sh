#!/bin/sh
# The .deb's postinst and postrm, which dpkg calls with different actions. It keeps escrow's AppArmor profile installed
# where user namespaces are restricted. The profile is no conffile, because AppArmor 3 would fail on it at each boot.
# `escrow doctor --fix` writes the same file: see internal/host/apparmor_linux.go.
set -eu

root=${DPKG_ROOT-}
name=usr.bin.escrow
dir=$root/etc/apparmor.d
kernel=/sys/kernel/security/apparmor

# An image is built under another kernel than it will boot, so the settings that it will boot with count too.
is_needed() {
	[ -e "$dir/abi/4.0" ] || return 1
	[ -e "$root/proc/sys/kernel/apparmor_restrict_unprivileged_userns" ] ||
		grep -qs '^[^#;]*apparmor_restrict_unprivileged_userns' "$root"/usr/lib/sysctl.d/*.conf "$root"/etc/sysctl.d/*.conf
}

# Earlier versions told the user to install this file. Where two profiles match a program, the kernel attaches neither.
has_hand_made_profile() { grep -Eqs '^profile escrow "?/usr/(\{,local/\})?bin/escrow"? ' "$dir/escrow"; }

is_ours() { grep -qs '^# escrow replaces and removes this file\.' "$dir/$name"; }

# A chroot shares the host's profiles, and so does a container unless it has a set of its own, as in LXD.
owns_kernel_profiles() {
	# shellcheck disable=SC3013 # dash and busybox have -ef
	[ -z "$root" ] && [ -w $kernel/.replace ] && [ /proc/1/root -ef / ] || return 1
	if [ -e /.dockerenv ] || [ -e /run/.containerenv ] || grep -qsv '^wsl$' /run/systemd/container; then
		grep -qs yes $kernel/.ns_stacked
	fi
}

# escrow works without the profile, so a failure must not leave the package half installed.
load() {
	owns_kernel_profiles || return 0
	apparmor_parser --replace --skip-cache "$1" || echo "escrow: $1 could not be loaded; run 'escrow doctor --fix'" >&2
}

remove_ours() {
	is_ours || return 0
	# By name, since the parser may be gone, or too old for the file.
	if owns_kernel_profiles && grep -qs "^$name " $kernel/profiles; then
		printf %s $name >$kernel/.remove || echo "escrow: the AppArmor profile $name stays loaded until the next boot" >&2
	fi
	rm -f "$dir/$name" "$root"/var/cache/apparmor/*/$name
}

case $1 in
configure | triggered)
	if ! is_needed; then
		remove_ours
	elif has_hand_made_profile; then
		remove_ours
		load "$dir/escrow"
	else
		if is_ours || [ ! -e "$dir/$name" ]; then
			install -m 644 "$root/usr/share/escrow/apparmor/escrow" "$dir/$name"
		fi
		load "$dir/$name"
	fi
	;;
remove | disappear)
	remove_ours
	;;
purge)
	[ -e "$dir/$name" ] || rm -f "$dir/disable/$name" "$dir/force-complain/$name"
	;;
esac
