"""What a page is about: a store and, where a monitor serves it, that monitor's cameras."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from edgepest.fleet.config import Threshold
from edgepest.runtime.box.post import Post
from edgepest.runtime.box.sighting import Sighting
from edgepest.runtime.grader import Grader
from edgepest.runtime.store.series import Series


@dataclass(frozen=True)
class Site:
    store: Path
    threshold: Threshold | None = None
    graders: Mapping[str, Callable[[], Grader]] = field(default_factory=dict)
    """By name. A box's can be replaced while it runs."""
    box: str | None = None
    posts: Sequence[Post] = ()
    alert_thresholds: Sequence[Threshold | None] = ()

    def post(self, series: Series) -> Post | None:
        posts = () if series.retired else self.posts
        return next(
            (
                post
                for post in posts
                if (self.box, post.name) == series.camera and series.latest.series in post.slots
            ),
            None,
        )

    def sighting(self, series: Series) -> Sighting | None:
        post = self.post(series)
        return (post.sightings or {}).get(series.latest.series) if post else None
