"""The tables of both papers, with the published figures beside ours."""
