"""Run a command under a systemd unit's SystemCallFilter lines, where systemd itself cannot run.

python tests/seccomp.py UNIT COMMAND...
"""

import ctypes
import errno
import os
import re
import subprocess
import sys
from pathlib import Path

ALLOW, REFUSE = 0x7FFF0000, 0x00050000 | errno.EPERM


def system_calls(names):
    """The calls in `names`, with each @group looked up in systemd."""
    listing = subprocess.check_output(["systemd-analyze", "syscall-filter"], text=True)
    groups = dict(re.findall(r"^(@\S+)\n((?: +.*\n)+)", listing, re.MULTILINE))
    pending = list(names)
    for name in pending:
        pending += re.findall(r"^ +([@\w-]+)$", groups.get(name, ""), re.MULTILINE)
    return {name for name in pending if not name.startswith("@")}


def confine(unit):
    allowed = system_calls(["@default"])
    for line in re.findall(r"^SystemCallFilter=(.*)$", unit, re.MULTILINE):
        listed = system_calls(line.removeprefix("~").split())
        allowed = allowed - listed if line.startswith("~") else allowed | listed
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(library.seccomp_init(REFUSE))
    for name in allowed:
        if (number := library.seccomp_syscall_resolve_name(name.encode())) >= 0:
            library.seccomp_rule_add(rules, ALLOW, number, 0)
    assert library.seccomp_load(rules) == 0


if __name__ == "__main__":
    confine(Path(sys.argv[1]).read_text())
    os.execvp(sys.argv[2], sys.argv[2:])
