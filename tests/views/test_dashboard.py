"""`hpo dashboard` as a subprocess, and in a browser."""

import http.client
import signal
import socket
from urllib.parse import urlsplit

import pytest

import hpo
from tests.support import NARROW_SPACE, wait_until
from tests.views.browser import REMOTE_HOST, open_page, run_tls_proxy
from tests.views.processes import limit_process_rate, start_dashboard
from tests.views.wsgi import make_study

INJECTION_NAME = "<script>alert(1)</script> =1+1 '; --"
MARKUP_NAME = '<b>bold</b> <a href="x">link</a> &lt;'


def fetch_status(url, **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    connection.request("GET", "/api/studies", headers=headers)
    return connection.getresponse().status


def delete_study(page):
    page.get_by_label("delete study").click()
    page.get_by_role("button", name="Yes").click()


def save_note(page, text):
    page.get_by_test_id("EditIcon").click()
    page.locator("textarea").first.fill(text)
    page.get_by_role("button", name="Save").click()


@pytest.fixture
def empty_project(project):
    """A project whose database file exists and is empty."""
    (project.directory / "storage").mkdir()
    (project.directory / "storage/studies.db").touch()
    return project


def test_missing_database_is_an_error_and_is_not_created(project):
    assert "There is no database" in project.run_failing("dashboard", "--port", 0)
    assert not list(project.directory.iterdir())


def test_port_in_use_is_an_error(empty_project):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert "another --port" in empty_project.run_failing("dashboard", "--port", port)


def test_non_loopback_host_without_a_password_is_an_error(empty_project):
    assert "HPO_DASHBOARD_PASSWORD" in empty_project.run_failing("dashboard", "--host", "0.0.0.0")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_password_is_required_and_not_printed_and_a_signal_exits_cleanly(
    empty_project, signal_number
):
    empty_project.env["HPO_DASHBOARD_PASSWORD"] = "hush"
    process, url = start_dashboard(empty_project)
    assert fetch_status(url) == 401
    assert fetch_status(url, Authorization="Basic Omh1c2g=") == 200
    assert fetch_status(url, Authorization="Basic Omh1c2g=", Host="example.org") == 403
    process.send_signal(signal_number)
    assert process.communicate(timeout=60) == ("", "")
    assert process.returncode == 0


@pytest.mark.slow
def test_markup_in_study_names_is_shown_as_text_in_the_comparison(browser, project):
    project.simulate_checklists(train=200)
    for name in (INJECTION_NAME, MARKUP_NAME):
        project.run("run", project.write_study_file(name=name), "--trials", 3, "--workers", 1)
    _, url = start_dashboard(project)
    with open_page(browser) as page:
        page.goto(f"{url}dashboard/compare-studies?ids=1,2")
        page.wait_for_selector(".legendtext:has-text('link')")
        texts = page.locator(".legendtext").all_text_contents()
        legends = {text.replace("\u2060", "") for text in texts}
        assert legends >= {f"mae of {INJECTION_NAME}", f"mae of {MARKUP_NAME}"}
        assert page.locator(".legendtext a").count() == 0
        assert page.errors == []


@pytest.mark.slow
def test_pages_render_while_workers_write(browser, service):
    service.write_study_file(name=INJECTION_NAME, space=NARROW_SPACE | {"vote": "transformed"})
    study = hpo.open_study_file(service.directory / "study.toml", storage=service.storage)
    search = service.start_command("run", "study.toml", "--trials", 10**6, "--workers", 2)
    # Above 100 trials, the contour plot renders only after a click.
    wait_until(lambda: study.status().trials > 100)

    with limit_process_rate(search), open_page(browser) as page:
        dashboard, url = start_dashboard(service)
        initial_trial_count = study.status().trials
        page.goto(url)
        page.get_by_text(INJECTION_NAME).click()
        page.wait_for_selector("#plot-history .point")
        page.wait_for_selector("#graph-hyperparameter-importances .ytick:has-text('soft_zero')")
        assert page.text_content("#plot-history .g-ytitle") == "mae"
        page.click("a[href$='/note']")
        page.get_by_text("Data: 1,200 checklists of 30 species.").first.wait_for()
        page.click("a[href$='/smartSelection']")
        page.wait_for_selector("tbody tr:has-text('Complete')")
        page.click("a[href$='/analytics']")
        page.locator("#graph-contour").get_by_text("Load plot anyway").click()
        page.wait_for_selector("#graph-contour .contourlayer path", state="attached")
        wait_until(lambda: study.status().trials > initial_trial_count)
        assert page.errors == []
        for method, request_url in page.sent_requests:
            assert method == "GET"
            assert request_url.startswith((url, "data:", "blob:"))

    search.terminate()
    search.communicate(timeout=60)
    dashboard.terminate()
    assert dashboard.communicate(timeout=60) == ("", "")


@pytest.mark.slow
def test_rejected_edit_shows_its_reason(browser, project):
    (project.directory / "storage").mkdir()
    make_study(project.storage, project.directory / "cache")
    _, url = start_dashboard(project)
    with open_page(browser) as page:
        page.goto(url)
        page.wait_for_selector("#hpo-notices:has-text('read-only')")
        delete_study(page)
        page.wait_for_selector(
            "body > [role=alert]:has-text('read-only'):has-text('--allow-edits')"
        )
    assert [study.name for study in hpo.list_studies(storage=project.storage)] == ["birds"]


@pytest.mark.slow
def test_edits_succeed_on_postgres_with_a_remote_host_and_a_tls_proxy(browser, project, postgres):
    storage, cache = postgres.create_database(), project.directory / "cache"
    space = {"transform": ["none", "log"], "k": {"low": 2, "high": 40}}
    make_study(storage, cache, "spring, 2024", **space).run(30, workers=1)
    project.env |= {"HPO_STORAGE": storage, "HPO_DASHBOARD_PASSWORD": "hush"}
    _, url = start_dashboard(project, "--host", "0.0.0.0", "--allow-edits")
    port = urlsplit(url).port
    assert fetch_status(f"http://127.0.0.1:{port}/") == 401
    credentials = {"username": "", "password": "hush"}
    with (
        run_tls_proxy(port, project.directory) as tls_port,
        open_page(browser, http_credentials=credentials, ignore_https_errors=True) as page,
    ):
        page.goto(f"http://{REMOTE_HOST}:{port}/dashboard/studies/1")
        page.get_by_text("Best score by k and transform").wait_for()

        page.goto(f"https://{REMOTE_HOST}:{tls_port}/dashboard/studies/1/note")
        for save_count, text in enumerate(("first note", "second note"), 1):
            save_note(page, text)
            page.wait_for_selector(f"p:text-is('{text}')")
            page.get_by_text("Success to save the note").first.wait_for()
            assert sum(method == "PUT" for method, _ in page.sent_requests) == save_count

        page.click("a[href$='/smartSelection']")
        with page.expect_download() as download:
            page.get_by_text("Download CSV File").click()
        assert download.value.suggested_filename == "spring,-2024.csv"
        assert len(download.value.path().read_text().splitlines()) == 31

        with page.expect_popup() as report:
            page.get_by_text("Full report").click()
        report.value.wait_for_selector("body[data-drawn] h1:text-is('spring, 2024')")
        report.value.close()

        page.goto(f"https://{REMOTE_HOST}:{tls_port}/")
        delete_study(page)
        page.get_by_text("Success to delete a study").wait_for()
        assert page.errors == []
    assert hpo.list_studies(storage=storage) == []


@pytest.mark.slow
def test_open_page_reloads_after_the_file_is_replaced(browser, project):
    database_file, other_file = project.directory / "studies.db", project.directory / "other.db"
    for path, k in ((database_file, 5), (other_file, 7)):
        make_study(path, project.directory / "cache", k=k).run(workers=1).stored.database.close()
    _, url = start_dashboard(project, "--storage", f"sqlite:///{database_file}")
    with open_page(browser) as page:
        page.goto(f"{url}dashboard/studies/1/trials")
        page.get_by_text("k 5", exact=True).wait_for()
        other_file.replace(database_file)
        page.get_by_text("k 7", exact=True).wait_for()
