"""Tables, pictures and ``plrjax report``, made from a run's logs without its checkpoint or code."""
