import subprocess
import sys


def run_python(code, **options):
    return subprocess.run([sys.executable, "-c", code], check=True, **options)
