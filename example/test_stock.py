import shop


def test_restock():
    shop.restock("tea", 3)
    assert shop.stock["tea"] >= 3


def test_tea_is_in_stock():
    """Brittle: it passes only after test_restock."""
    assert shop.in_stock("tea")


def test_unknown_item():
    assert not shop.in_stock("unobtainium")
