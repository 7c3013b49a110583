"""Measuring how much memory some code needs."""

import subprocess
import sys


def peak_megabytes(before, code):
    """A new interpreter's peak resident memory after `before`, and after `code` too."""
    peak = "print(next(line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')))"
    script = "\n".join([before, peak, code, peak])
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    return [int(kilobytes) * 1024 / 1e6 for kilobytes in output.split()]
