"""Speed against a baseline and the peers. Run `python -m benchmarks`; see docs/performance.md."""
