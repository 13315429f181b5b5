"""Experience replay: five buffers on one ring storage, three layers, returns and normalisers."""
