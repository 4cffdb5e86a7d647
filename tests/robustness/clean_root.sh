# Runs as root in a new Debian root. /given holds the checkout, the wheel and the other scripts.
set -eux
export LANG=C.UTF-8 HOME=/root SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt

useradd --create-home reader
echo 'reader ALL=(ALL) NOPASSWD: ALL' >>/etc/sudoers
git config --system safe.directory '*'
as() { runuser -u "$1" -- sh -eux -c "cd; $2"; }
# Does the main job as a user, with the memaudit in a folder.
job() { as "$1" "cd \$(mktemp -d); PATH=$2:\$PATH bash /given/job.sh"; }
wheel=$(echo /given/*.whl)
url=git+file:///given/checkout

as reader 'git clone -q /given/checkout; cd checkout; . /given/readme.sh; rm -rf "$PWD"'
job root /usr/local/bin
job reader /usr/local/bin
# What `schedule install` asks of an installation.
/opt/memaudit/bin/python -c 'from memaudit.audits.trust import *; require_root_only(code_paths())'

for origin in "$wheel" "$url"; do
    as reader "python3 -m venv --clear venv; venv/bin/pip install -q --no-compile $origin"
    job reader /home/reader/venv/bin
done

as reader 'venv/bin/pip install -q uv'
uv='/home/reader/venv/bin/uv tool install -q --no-python-downloads'
as reader "$uv $wheel"
job reader /home/reader/.local/bin
as root "$uv $url"
job root /root/.local/bin

bash -c 'eval "$(_MEMAUDIT_COMPLETE=bash_source memaudit)"
    COMP_WORDS=(memaudit retention a) COMP_CWORD=2
    $(complete -p memaudit | grep -o "_[a-z_]*") memaudit
    test "${COMPREPLY[*]}" = arm'
fish -c '_MEMAUDIT_COMPLETE=fish_source memaudit | source
    complete -C "memaudit scan --no-" | grep ^--no-owners'
cat >.zshrc <<'END'
autoload -U compinit && compinit -u
eval "$(_MEMAUDIT_COMPLETE=zsh_source memaudit)"
END
ZDOTDIR=$PWD TERM=xterm timeout 120 zsh -fc 'zmodload zsh/zpty; zpty shell zsh
    zpty -w -n shell "memaudit ackn$(printf "\t")"
    zpty -r shell shown "*owledge*"'
