window.BENCHMARK_DATA = {"entries": {"L4": [
  {"commit": {"id": "0123456789abcdef"}, "date": 1727259300000, "benches": [{"name": "chat median_ttft_ms", "value": 27.5, "unit": "ms"}]}
]}}
