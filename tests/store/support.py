"""Views of a store that share no code with the product, and an S3 that refuses deletions."""

import io
import re

import fsspec
from werkzeug import Response

_DENIED = "<Code>AccessDenied</Code><Message>Access Denied</Message>"


def contents(url):
    """Each file below a folder, by its relative name."""
    system, path = fsspec.url_to_fs(url)
    system.invalidate_cache()
    return {name.removeprefix(f"{path}/"): system.cat_file(name) for name in system.find(path)}


def put(url, content):
    system, path = fsspec.url_to_fs(url)
    system.makedirs(path.rpartition("/")[0], exist_ok=True)
    system.pipe_file(path, content)


def refusing_deletions(part):
    """Answer as S3 does to a role that may not delete the keys which contain `part`."""

    def hook(request):
        if request.method == "DELETE" and part in request.path:
            return Response(f"<Error>{_DENIED}</Error>", 403)
        if request.method != "POST" or "delete" not in request.args:
            return None
        body = request.get_data()
        request.environ["wsgi.input"] = io.BytesIO(body)
        keys = [key for key in re.findall("<Key>(.*?)</Key>", body.decode()) if part in key]
        errors = "".join(f"<Error><Key>{key}</Key>{_DENIED}</Error>" for key in keys)
        return Response(f"<DeleteResult>{errors}</DeleteResult>") if keys else None

    return hook
