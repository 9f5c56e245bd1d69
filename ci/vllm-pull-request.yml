# Gates a pull request to vLLM on the CPU time of its host code, on a hosted runner with no GPU.
# Copy this file to .github/workflows/, and put the repository that you install servemark from in place of OWNER/servemark.
name: Host performance
on:
  pull_request:
    paths: ["vllm/**.py", "requirements/**"]
permissions: { contents: read, pull-requests: write }
jobs:
  host-performance:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
        with: { fetch-depth: 0 }
      - run: pipx install uv
      - name: Write the suite
        run: |
          cat >host-performance.toml <<'SUITE'
          emulate_gpu = true
          duet = true
          threshold = 3
          budget = "40m"

          [servers.vllm]
          # Each commit is installed without its CUDA kernels and its Rust front end, so nothing is compiled.
          build = """
          uv venv --python python3 {dir}/.venv &&
          VLLM_TARGET_DEVICE=empty CARGO=false uv pip install --python {dir}/.venv -r requirements/cuda.txt .
          """
          command = "{dir}/.venv/bin/vllm serve HuggingFaceTB/SmolLM2-135M-Instruct --host 127.0.0.1 --port {port}"

          [scenarios.chat]
          backend = "openai-chat"
          input_len = 256
          output_len = 64
          max_concurrency = 16
          num_prompts = 128
          SUITE
      - uses: OWNER/servemark@main
        with: { suite: host-performance.toml }
