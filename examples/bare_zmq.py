"""Exactly-once delivery with ZeroMQ and JSON alone: a pattern for a producer in any language.

It follows docs/protocol.md, keeps several messages in flight, and sends simulated predictions.
Run `stream-topk serve`, then `python examples/bare_zmq.py [ADDRESS]`.
"""

import json
import random
import sys
import uuid

import zmq

# A reply lists the latest eight refusals, so with eight in flight none goes unseen.
IN_FLIGHT = 8
QUIET_SECONDS_TO_GIVE_UP = 120


class Sender:
    def __init__(self, address):
        self.socket = zmq.Context.instance().socket(zmq.DEALER)
        self.socket.linger = 500
        self.socket.connect(address)
        self.name, self.next, self.round = uuid.uuid4().hex, 1, 0
        self.held = {}

    def send(self, batch):
        self.wait_until_holding(IN_FLIGHT - 1)
        self.held[self.next] = json.dumps(batch).encode()
        self.transmit(self.next)
        self.next += 1

    def close(self):
        self.wait_until_holding(0)
        self.transmit(self.next)
        self.socket.close()

    def transmit(self, seq):
        """A number that has no message yet goes without a body, which makes it a ping."""
        first = min(self.held, default=self.next)
        header = {"v": 1, "producer": self.name, "seq": seq, "first": first, "round": self.round}
        body = [self.held[seq]] if seq in self.held else []
        self.socket.send_multipart([json.dumps(header).encode(), *body])

    def wait_until_holding(self, most):
        quiet = 0
        while len(self.held) > most:
            if self.socket.poll(1000):
                self.take(self.socket.recv_json())
            elif (quiet := quiet + 1) < QUIET_SECONDS_TO_GIVE_UP:
                self.transmit(self.next)
            else:
                raise TimeoutError(f"{len(self.held)} batches may not have been counted")

    def take(self, reply):
        if reply["error"]:
            print("waiting:", reply["error"], file=sys.stderr)
        for refusal in reply["refused"]:
            if refusal["seq"] in self.held:
                print(f"batch {refusal['seq']} was refused: {refusal['reason']}")
        self.held = {seq: body for seq, body in self.held.items() if seq > reply["acked"]}
        if reply["resend"] and reply["round"] == self.round:
            self.round += 1
            for seq in self.held:
                if seq >= reply["next"]:
                    self.transmit(seq)


sender = Sender(sys.argv[1] if len(sys.argv) > 1 else "tcp://127.0.0.1:5750")
random.seed(0)
hits = 0
for _ in range(100):
    labels = random.choices(range(3), weights=[7, 2, 1], k=50)
    sender.send({"scores": [[0.7, 0.2, 0.1]] * 50, "labels": labels, "stream": "bare"})
    hits += labels.count(0)
sender.send({"scores": [[0.7, 0.2, 0.1]], "labels": [99], "stream": "bare"})
sender.close()
print(f"the daemon has {hits} top-1 hits in 5000 cases")
