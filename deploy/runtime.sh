#!/bin/sh
# Turns a bare Debian 12 root into the image's runtime. It is apart from the Dockerfile so that it
# can be tried in a chroot.
set -eu

export DEBIAN_FRONTEND=noninteractive
apt-get update
apt-get install --yes --no-install-recommends \
    ca-certificates libccid libsofthsm2 libtpm2-pkcs11-1 libtss2-tcti-device0 opensc pcscd softhsm2
apt-get clean
rm -rf /var/lib/apt/lists/*

# Later versions may claim a write that failed (docs/devices.md).
case $(dpkg-query --show --showformat='${Version}' opensc) in
0.23.*) ;;
*) echo "OpenSC is not 0.23; build on Debian 12" >&2 && exit 1 ;;
esac

groupadd --gid 65532 hsm
useradd --uid 65532 --gid 65532 --no-log-init --no-create-home --home-dir /tmp --shell /usr/sbin/nologin hsm
install -d /run/pcscd /usr/lib/pkcs11
install -d --owner 65532 --group 65532 /var/lib/hsm-agent /var/lib/hsm-agent/tokens
find / -xdev -type f -perm /6000 -exec chmod ug-s {} +

# The same paths on every architecture. The last is where the Go operator's image had OpenSC.
link() { ln --symbolic --force "$(realpath --canonicalize-existing "$1")" "$2"; }
libraries=/usr/lib/$(uname -m)-linux-gnu
link "$libraries/opensc-pkcs11.so" /usr/lib/pkcs11/opensc-pkcs11.so
link "$libraries/softhsm/libsofthsm2.so" /usr/lib/pkcs11/libsofthsm2.so
link "$libraries/pkcs11/libtpm2_pkcs11.so" /usr/lib/pkcs11/libtpm2_pkcs11.so
link "$libraries/opensc-pkcs11.so" /usr/lib/opensc-pkcs11.so

# The file cache can copy private objects to disk.
cat >/etc/opensc/opensc.conf <<END
app default {
    framework pkcs15 {
        use_file_caching = no;
    }
}
END

# Debian lets only the group softhsm read this.
cat >/etc/softhsm/softhsm2.conf <<END
directories.tokendir = /var/lib/hsm-agent/tokens
objectstore.backend = file
log.level = ERROR
END
chmod 755 /etc/softhsm
chmod 644 /etc/softhsm/softhsm2.conf

# libccid lists the Pico HSM from 1.8.0, and has no code of its own for it, so an entry is enough.
# The three arrays are read side by side.
list=/etc/libccid_Info.plist
prepend() { sed -i "/<key>$1<\/key>/{n;s|\$|\n\t\t<string>$2</string>|}" $list; }
prepend ifdVendorID 0x2E8A
prepend ifdProductID 0x10FD
prepend ifdFriendlyName "Pol Henarejos Pico HSM"
first=$(grep --after-context=2 -E '<key>ifd(VendorID|ProductID|FriendlyName)<' $list | grep -cE '0x2E8A|0x10FD|Pico HSM')
[ "$first" = 3 ] || { echo "$list has an unexpected form" >&2 && exit 1; }
