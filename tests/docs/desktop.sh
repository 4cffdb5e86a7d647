# Makes a guest into the machine that the manual assumes. $1 is the memaudit command.
set -eu

# The pids that the examples name stay free.
echo 10000 >/proc/sys/kernel/ns_last_pid

# What the packages' install scripts would have done.
chown -R 0:0 /usr/bin/sudo /usr/libexec/sudo /etc/sudo*
chmod 4755 /usr/bin/sudo
mkdir -p /etc/cron.d /etc/libvirt /var/log/libvirt /mnt/usb
echo 127.0.0.1 lab >>/etc/hosts

useradd --create-home reader
echo 'reader ALL=(ALL) NOPASSWD: ALL' >>/etc/sudoers
echo 'Defaults env_keep += OPENSSL_ia32cap' >>/etc/sudoers
install -d -o reader -m 700 /run/reader
ln -sf "$1" /usr/local/bin/memaudit
install /shared/vault /usr/local/bin/vault
ln -sf /bin/true /usr/local/bin/firefox

cd /home/reader
cp /shared/login /shared/secrets.txt .
mkdir Downloads
chown -R reader .
as_reader() { setpriv --reuid reader --regid reader --init-groups env HOME=/home/reader "$@"; }
as_reader gpg --batch --passphrase '' --quick-generate-key reader future-default
echo Dear reader | as_reader gpg --encrypt --recipient reader --output letter.gpg
as_reader gpgconf --kill all

as_reader setsid --fork Xvfb :0 -noreset -nolisten tcp -extension GLX -screen 0 640x480x24
as_reader XDG_RUNTIME_DIR=/run/reader setsid --fork \
    pulseaudio -n --exit-idle-time=-1 -L module-native-protocol-unix -L module-null-sink
until [ -S /tmp/.X11-unix/X0 ] && [ -S /run/reader/pulse/native ]; do sleep 0.3; done
