"""The benchmarks. `python -m bench.PART` runs a part, and `--help` lists what is in it.

speed: What plrjax itself costs in time and memory, and whether it stays right under strain.
peers: Whether plrjax agrees with other libraries, and how fast it is beside them.
learning: Whether the curricula and the replay buffers help an agent to learn.
accelerator: Whether plrjax is right and fast on the device that JAX finds.

`make bench` installs what the first three need in `.venv-bench`.
"""
