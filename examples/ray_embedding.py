"""Embeds a Parquet data set with Ray Data: a pool of actors, each with one `Embedder`.

    pip install ".[text]" "ray[data]"
    python examples/ray_embedding.py sentences.parquet embeddings/ --actors 4

It uses the cluster that RAY_ADDRESS names, or starts one on this machine.
"""

import argparse
import os
from typing import Any

from numpy.typing import NDArray

from mpsgraph.text import Embedder

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"


class Actor:
    def __init__(self, column: str, device: str, threads: int) -> None:
        self.column = column
        self.embedder = Embedder(REPOSITORY, device=device, threads=threads)

    def __call__(self, batch: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        return batch | {"embedding": self.embedder.encode([text or "" for text in batch[self.column]])}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("source", help="a Parquet file or folder")
    parser.add_argument("destination", help="a folder for the same rows, with an `embedding` column")
    parser.add_argument("--column", default="text")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--actors", type=int, default=1)
    parser.add_argument("--threads", type=int, default=1, help="for each actor")
    parser.add_argument("--batch-size", type=int, default=64)
    options = parser.parse_args()

    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray

    if "RAY_ADDRESS" in os.environ:
        ray.init()
    else:
        # One slot more than the actors take, for reading and writing.
        slots = options.actors * options.threads + 1
        ray.init(address="local", num_cpus=slots, include_dashboard=False, _node_ip_address="127.0.0.1")
    ray.data.read_parquet(os.path.abspath(options.source)).map_batches(
        Actor,
        fn_constructor_args=(options.column, options.device, options.threads),
        compute=ray.data.ActorPoolStrategy(size=options.actors),
        batch_size=options.batch_size,
        num_cpus=options.threads,
        num_gpus=int(options.device == "cuda"),
    ).write_parquet(os.path.abspath(options.destination))


if __name__ == "__main__":
    main()
