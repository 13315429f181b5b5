"""What plrjax itself costs in time and memory, and whether it stays right under strain."""
