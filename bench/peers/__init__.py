"""Whether plrjax agrees with other libraries, and how fast it is beside them."""
