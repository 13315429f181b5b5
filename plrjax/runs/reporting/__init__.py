"""``plrjax report``: from run folders to one page. It reads logs, and no checkpoint or code."""
