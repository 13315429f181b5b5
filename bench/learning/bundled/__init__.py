"""Every curriculum and replay buffer on the tasks that come with plrjax."""
