"""Policy: one line on what would shorten the readers' waits."""

from s3mountfs.lookahead.waits import Summary

_NEGLIGIBLE = 0.1
_MANY_REPEATS = 0.25


def advise(waits: Summary, *, is_off: bool, is_order_known: bool, is_link_full: bool) -> str:
    if waits.share < _NEGLIGIBLE:
        return "nothing: readers hardly wait for the store"
    if waits.share_for_names > 0.5:
        return "an index (`s3mountfs index`): readers mostly wait for names and sizes"
    if is_off:
        return "look-ahead: leave out --prefetch off"
    if not (is_order_known or is_link_full):
        return "`s3mountfs run -- COMMAND`, so that loaders announce their files"
    if waits.share_repeated > _MANY_REPEATS:
        return "a larger --cache-size: the same files are fetched again and again"
    return "nothing: the link or the store gives all that it can"
