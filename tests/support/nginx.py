import getpass
import grp
import os
from pathlib import Path


def nginx_command(folder, site):
    """One process in the foreground, which writes only to the folder."""
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{kind}_temp_path {folder}/nginx-{kind};" for kind in kinds)
    user = f"user {getpass.getuser()} {grp.getgrgid(os.getgid()).gr_name};"
    main = f"{user} daemon off; master_process off; pid {folder}/nginx.pid; events {{}}"
    (folder / "nginx.conf").write_text(f"{main} http {{ {scratch} {site} }}")
    program = Path(__file__).parents[2] / ".tools/bin/nginx"
    return [program, "-e", "stderr", "-c", folder / "nginx.conf"]
