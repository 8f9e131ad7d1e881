import pytest


@pytest.fixture
def search(tagging):
    def arns(**params):
        pages = tagging.get_paginator("get_resources").paginate(**params)
        return [found["ResourceARN"] for page in pages for found in page["ResourceTagMappingList"]]

    return arns


@pytest.fixture
def tagged(make):
    return lambda name, **tags: make.service(name, tags=tags)["serviceIdentifier"]


def test_tags_are_added_replaced_and_removed(lattice, tagged, search):
    arn = tagged("cart", team="a", tier="web")
    lattice.tag_resource(resourceArn=arn, tags={"team": "b", "a b/c+d": ""})
    lattice.untag_resource(resourceArn=arn, tagKeys=["tier", "a b/c+d"])
    assert lattice.list_tags_for_resource(resourceArn=arn)["tags"] == {"team": "b"}
    assert search(TagFilters=[{"Key": "team", "Values": ["a"]}]) == []


def test_refused_tags_leave_no_resource_behind(tagged, refused, simulator):
    with refused("ServiceQuotaExceeded"):
        tagged("cart", **{f"key-{number}": "" for number in range(51)})
    with refused("Validation", "reserved"):
        tagged("cart", **{"aws:owner": "me"})
    assert simulator.state()["services"] == []


def test_another_accounts_tags_are_denied(lattice, tagged, refused):
    foreign = tagged("cart").replace("123456789012", "999999999999")
    with refused("AccessDenied"):
        lattice.list_tags_for_resource(resourceArn=foreign)


def test_a_search_needs_every_key_and_any_value(make, tagged, search):
    cart, shop = tagged("cart", team="a", tier="web"), tagged("shop", team="b", tier="web")
    store, bare = tagged("store", team="a"), tagged("bare")
    make.network(tags={"team": "a"})
    services = {"ResourceTypeFilters": ["vpc-lattice:service"], "ResourcesPerPage": 1}
    either_team = {"Key": "team", "Values": ["b", "a"]}
    assert search(**services) == [cart, shop, store]
    assert search(**services, TagFilters=[either_team]) == [cart, shop, store]
    assert search(TagFilters=[either_team, {"Key": "tier"}]) == [cart, shop]
    assert search(ResourceARNList=[shop, bare]) == [shop]


def test_an_arn_list_excludes_filters(tagged, search, refused):
    with refused("InvalidParameter", "cannot be used with TagFilters"):
        search(ResourceARNList=[tagged("cart")], TagFilters=[{"Key": "team"}])


def test_a_lagging_search_misses_the_new_and_shows_the_dead(lattice, tagged, search, simulator):
    dead = tagged("dead", team="a")
    simulator.configure(tag_lag_seconds=3600)
    lattice.delete_service(serviceIdentifier=dead)
    new = tagged("new", team="a")
    assert search() == [dead]
    assert lattice.list_tags_for_resource(resourceArn=new)["tags"] == {"team": "a"}


def test_lagging_changes_arrive_in_order(lattice, tagged, search, simulator, eventually):
    simulator.configure(tag_lag_seconds=0.2)
    dead, alive = tagged("dead", team="a"), tagged("alive", team="a")
    simulator.configure(tag_lag_seconds=0)
    lattice.delete_service(serviceIdentifier=dead)
    eventually(lambda: alive in search())
    assert search() == [alive]


def test_the_tagging_api_can_be_turned_off(lattice, tagged, search, refused, simulator):
    simulator.configure(tagging_api=False)
    arn = tagged("cart", team="a")
    with refused("AccessDenied"):
        search()
    assert lattice.list_tags_for_resource(resourceArn=arn)["tags"] == {"team": "a"}
