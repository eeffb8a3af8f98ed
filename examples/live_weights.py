"""A trainer updates the weights of an inference process that goes on running.

    python examples/live_weights.py

Every few steps the trainer lends its whole state dict. The envelope is plain bytes, so Ray or HTTP
could carry it as well as this pipe does. The server copies the weights on the GPU, between two
requests, and the trainer learns when it may change them again: also if the server has died.
"""

import multiprocessing
from multiprocessing.connection import Connection

import torch

import peermap.torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
VERSIONS = 5


def make_model() -> torch.nn.Module:
    layers = torch.nn.Linear(1, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1)
    return torch.nn.Sequential(*layers).to(DEVICE)


def error_of(model: torch.nn.Module) -> torch.Tensor:
    """How far it is from a sine."""
    inputs = torch.linspace(-3, 3, 256, device=DEVICE).unsqueeze(1)
    return torch.nn.functional.mse_loss(model(inputs), inputs.sin())


@torch.no_grad()
def serve(trainer: Connection) -> None:
    model = make_model()
    while True:
        while not trainer.poll():
            error_of(model).item()  # Stands for a request.
        if not (envelope := trainer.recv_bytes()):
            return
        # The received tensors go back to the trainer when the copies out of them have ended.
        model.load_state_dict(peermap.torch.receive_state_dict(envelope))
        trainer.send(error_of(model).item())


def train(server: Connection) -> None:
    model = make_model()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for version in range(1, VERSIONS + 1):
        for _ in range(40):
            optimizer.zero_grad()
            error_of(model).backward()  # type: ignore[no-untyped-call]
            optimizer.step()
        # Without a GPU the weights are in ordinary host memory, which only a copy can leave.
        envelope = peermap.torch.share_state_dict(model, take_within=60, copy=DEVICE == "cpu")
        server.send_bytes(envelope)
        peermap.torch.default_client().wait_returned(envelope)

        served, trained = server.recv(), error_of(model).item()
        print(f"version {version}: the server's error is {served:.5f}, the trainer's {trained:.5f}")
        if served != trained:
            raise SystemExit("the server has other weights than the trainer")
    print(f"the server followed {VERSIONS} versions on {DEVICE}")


def main() -> None:
    context = multiprocessing.get_context("spawn")
    near, far = context.Pipe()
    server = context.Process(target=serve, args=(far,), daemon=True)
    server.start()
    far.close()
    train(near)
    near.send_bytes(b"")
    server.join()


if __name__ == "__main__":
    main()
