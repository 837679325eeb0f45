"""The domain for buffers that arrive with none: from a pickle, or from another process."""

from allocdom._core.objects.domain import Domain

_default = Domain("default")


def default_domain() -> Domain:
    """The domain that unpickled and received buffers belong to.

    Examples
    --------
    >>> ad.default_domain().name
    'default'
    """
    return _default


def set_default_domain(domain: Domain) -> Domain:
    """Makes arriving buffers belong to this domain, and returns the one before.

    Parameters
    ----------
    domain : Domain

    Raises
    ------
    TypeError
        If it is not a domain.

    Examples
    --------
    >>> ad.set_default_domain(ad.set_default_domain(dom)) is dom
    True
    """
    global _default
    if not isinstance(domain, Domain):
        raise TypeError(f"the default domain must be a Domain, not {type(domain).__name__}")
    previous, _default = _default, domain
    return previous
