"""Names and tags are how live resources are found, so these values may never change."""

from tasks.lattice.model import names

ROUTE = names.owner_key(
    "HTTPRoute", "a-namespace-with-a-long-name", "a-route-with-a-very-long-name"
)


def test_names_are_cut_as_the_old_controller_cuts_them():
    assert names.service_name(ROUTE) == "a-route-with-a-very-a-namespace-with-a"
    assert names.listener_name(ROUTE, 443, "TLS_PASSTHROUGH").endswith("-with-a-443-tls")


def test_listener_names_stay_legal_for_routes_that_need_a_name_override():
    route = names.owner_key("HTTPRoute", "shop", "listener.v1--x")
    assert names.listener_name(route, 80, "HTTP") == "k8s-listener-v1-x-shop-80-http"


def test_a_groups_name_depends_only_on_its_identity():
    assert names.group_name("shop", "cart", "one", 80) == "k8s-shop-cart-shhbgaadmf"
    assert names.group_name("shop", "cart", "one", 81) != names.group_name(
        "shop", "cart", "one", 80
    )


def test_bad_and_reserved_tag_pairs_are_dropped():
    text = f"team = shop,empty=,novalue,=x,aws:a=1,{names.MANAGED_BY}=me,bad*=1,url=a=b"
    assert names.user_tags({names.USER_TAGS: text}) == {"team": "shop", "empty": "", "url": "a=b"}


def test_no_tag_is_dropped_for_being_one_too_many():
    text = ",".join(f"k{i}=v" for i in range(60))
    assert len(names.user_tags({names.USER_TAGS: text})) == 60
