#!/bin/bash
# Fetches Skyfare's agent and runs it. Apart from the service, it touches nothing outside SKYFARE_NODE_ROOT.
# (settings)

# (service)

[ -z "$SKYFARE_AGENT_TUNNEL_PORT" ] || SKYFARE_AGENT_URL=http://127.0.0.1:$SKYFARE_AGENT_TUNNEL_PORT
mkdir -p "${SKYFARE_NODE_ROOT:?The provider must give a borrowed machine a folder}"
exec "${SKYFARE_AGENT_PYTHON:-python3}" -I -S -c '
import hashlib, os, runpy, ssl, sys, time, urllib.request as web
setting = lambda name: os.environ.get("SKYFARE_AGENT_" + name)
proxies = dict.fromkeys(["http", "https"], setting("PROXY")) if setting("SERVER_IS_PROXIED") else {}

def fetch(route, name, bearer, trust, sha=None):
    path, began = os.environ["SKYFARE_NODE_ROOT"] + "/" + name, time.monotonic()
    while not os.path.exists(path):
        request = web.Request(setting("URL") + "/agent/v1/" + route, headers={"Authorization": "Bearer " + bearer})
        try:
            opener = web.build_opener(web.ProxyHandler(proxies), web.HTTPSHandler(context=trust))
            with opener.open(request, timeout=60) as reply:
                data = reply.read()
            if sha and hashlib.sha256(data).hexdigest() != sha:
                raise ValueError("they are not the ones that this machine was promised")
            with open(path + ".draft", "wb") as file:
                file.write(data)
            os.rename(path + ".draft", path)
        except Exception as error:
            print("Could not fetch the " + route + ":", error, flush=True)
            if getattr(error, "code", None) == 409:
                sys.exit()
            time.sleep(0.1 if time.monotonic() < began + 3 else 1)
    return path

trust = None
if sha := setting("AUTHORITIES"):
    # TLS cannot be checked without them, so their hash is, and the token is not sent.
    trust = ssl.create_default_context()
    trust.load_verify_locations(fetch("authorities", "authorities.pem", sha, ssl._create_unverified_context(), sha))
sys.path.insert(0, fetch("package", "skyfare.zip", setting("TOKEN"), trust))
runpy.run_module("skyfare.agent", run_name="__main__")
' skyfare-agent
