"""Whatever reruns a failure to explain it: blame, reduce, and the files of a bug report."""
