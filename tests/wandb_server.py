"""A stand-in for W&B's server, on loopback. It keeps the history of one run, and can be taken down."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class WandbServer(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.down = False
        self.goes_down = False  # as soon as a run has started
        self.run = None
        self.history, self.bodies = [], []
        self.summary = "{}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def curve(self, key):
        return [(row["trainer/global_step"], row[key]) for row in self.history if key in row]

    def stream(self, files):
        """Lines are written at an offset, over what was there."""
        if chunk := files.get("wandb-history.jsonl"):
            self.history[chunk["offset"] :] = map(json.loads, chunk["content"])
        if chunk := files.get("wandb-summary.json"):
            self.summary = chunk["content"][-1]
        return {"exitcode": None, "limits": {}}

    def answer(self, query, variables):
        if "upsertBucket" in query:
            self.down = self.goes_down
            project = {"id": "p", "name": "project", "entity": {"id": "e", "name": "team"}}
            self.run = self.run or {"id": "r", "name": variables["name"], "displayName": "run", "project": project}
            return {"upsertBucket": {"bucket": self.run | {"historyLineCount": len(self.history)}}}
        if "RunResumeStatus" in query:
            state = {
                "config": "{}",
                "wandbConfig": '{"t": 1}',
                "summaryMetrics": self.summary,
                "historyLineCount": len(self.history),
                "historyTail": json.dumps([json.dumps(row) for row in self.history[-1:]]),
                "eventsLineCount": 0,
                "eventsTail": "[]",
                "logLineCount": 0,
                "tags": [],
            }
            return {"model": {"id": "p", "name": "project", "bucket": self.run and self.run | state}}
        if "createRunFiles" in query:
            files = [{"name": name, "uploadUrl": f"{self.url}/upload"} for name in variables["files"]]
            return {"createRunFiles": {"runID": "r", "uploadHeaders": [], "files": files}}
        if "query ArtifactType" in query:
            return {"project": None}
        if "mutation CreateArtifact " in query:  # each table is one
            return {"createArtifact": {"artifact": {"id": "a", "state": "COMMITTED", "artifactSequence": {}}}}
        if "viewer" in query:
            return {"viewer": {"id": "u", "entity": "team", "username": "user", "flags": "{}", "teams": {"edges": []}}}
        return {}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, reply, down = self.rfile.read(int(self.headers.get("Content-Length", 0))), {}, self.server.down
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        self.server.bodies.append(body)
        if not down and self.path.endswith("/graphql"):
            request = json.loads(body)
            reply = {"data": self.server.answer(request["query"], request.get("variables") or {})}
        elif not down and self.path.endswith("/file_stream"):
            reply = self.server.stream(json.loads(body).get("files") or {})
        self.send_response(503 if down else 200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_PUT = do_POST

    def log_message(self, *_):
        pass
