"""What `--isolation kubernetes` refuses before it has reached a cluster."""

import json

import pytest

GOOD = "image: hutch:1\ntemplates:\n  base: {image: 'debian:12', memory: 1G, cpus: 0.5}\n"
NO_CLUSTER = "there is no kubeconfig"


def refusal(hutch, settings=GOOD, *flags, env=None):
    path = hutch.write(hutch.folder / "settings.yaml", settings)
    words = "serve", "--listen=0", "--isolation=kubernetes", f"--kubernetes={path}", *flags
    done = hutch(*words, env=env)
    assert done.returncode == 125
    return done.stderr


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (GOOD, NO_CLUSTER),
        (GOOD + "defaults: {root: true, hostUsers: false}", NO_CLUSTER),
        (GOOD + "defaults: {root: true}", "root would be the node's"),
        (GOOD + "namepsace: a", "did you mean `namespace`"),
        (GOOD + "version: 2", "upgrade"),
        (GOOD + "image: again", "settings.yaml:4: this key is there twice"),
        (GOOD + "name: Capital", "lower-case"),
        (GOOD + "defaults: {pool: -1}", "`pool` must be a whole number"),
        (GOOD + "defaults: {keep: [/a, /a/b]}", "overlap"),
        (GOOD + "defaults: {keep: [/etc/ssl]}", "outside /etc"),
        (GOOD + "  other: {memory: 1G}", "the template other: it needs an `image`"),
        (GOOD + "servers: &a [*a]", "too deep"),
        (GOOD + "clusterRanges: [10.0.0.1/8]", "not a CIDR range"),
        ("templates: {}", "it needs `image`"),
        ("image: [", "settings.yaml:2:"),
    ],
)
def test_settings_are_checked(caller, settings, words):
    assert words in refusal(caller, settings)


def test_a_cluster_whose_addresses_look_public_must_have_them_listed(caller):
    env = {"KUBERNETES_SERVICE_HOST": "34.118.224.1", "KUBECONFIG": str(caller.folder / "absent")}
    assert "`clusterRanges`" in refusal(caller, env=env)
    assert "absent" in refusal(caller, GOOD + "clusterRanges: [34.118.224.0/20]", env=env)


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--allow=example.com:5432", NO_CLUSTER),
        ("--allow=example.com:*", "every port"),
        ("--allow=192.0.2.0/24", "CIDR"),
        ("--host-port=5432", "--host-port"),
        ("--ro=/usr/share", "--ro"),
    ],
)
def test_what_a_pod_cannot_have_is_refused_by_name(caller, flag, words):
    assert words in refusal(caller, GOOD, flag)


@pytest.mark.parametrize(
    ("cluster", "user", "words"),
    [
        ({"server": "http://127.0.0.1:1"}, {}, "https://"),
        ({"insecure-skip-tls-verify": True}, {}, "insecure-skip-tls-verify"),
        ({"certificate-authority-data": "AAAA"}, {}, "has no certificate"),
        ({}, {"auth-provider": {"name": "oidc"}}, "credential plugin"),
        ({}, {"tokenFile": "absent"}, "cannot read the token"),
    ],
)
def test_a_kubeconfig_that_cannot_be_used_safely_is_refused(caller, cluster, user, words):
    config = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "b", "user": "c"}}],
        "clusters": [{"name": "b", "cluster": {"server": "https://127.0.0.1:1"} | cluster}],
        "users": [{"name": "c", "user": user}],
    }
    caller.write(caller.home / ".kube/config", json.dumps(config))
    assert words in refusal(caller)


def test_a_state_folder_is_either_a_clusters_or_this_machines(caller):
    assert NO_CLUSTER in refusal(caller)
    assert "is a cluster's" in caller("serve", "--listen=0").stderr
    assert "through a running server" in caller("key", "create").stderr

    own = {"HUTCH_HOME": str(caller.folder / "own")}
    assert caller("key", "create", env=own).returncode == 0
    assert "in use for this machine" in refusal(caller, env=own)


def test_the_level_is_a_servers_alone_and_needs_its_settings(caller):
    assert "`hutch serve` alone" in caller("run", "--isolation=kubernetes", "--", "true").stderr
    assert "needs --kubernetes FILE" in caller("serve", "--isolation=kubernetes").stderr
    assert "is for --isolation kubernetes" in caller("serve", "--kubernetes=a").stderr
