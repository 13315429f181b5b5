"""Tables, pictures and ``plrjax report``. They read logs, and no checkpoint or code."""
