"""Targets that are installed: environments, their site-packages, and single distributions in them.

A *site* is one site-packages folder, and a *prefix* is the root of the environment around it. A *record* is
what an installer left as a manifest: a RECORD, or a file in conda-meta. Start reading at `select`.
"""
