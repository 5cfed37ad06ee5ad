from tests.pages.consoles import console_fixtures

browser, console, login = console_fixtures("package")
