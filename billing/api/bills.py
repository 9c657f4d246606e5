from typing import Any

from django.core.paginator import Paginator
from django.http import FileResponse, HttpResponseBase
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.access import require_admin, signed_in
from billing import fetching, forms, imports, invoices, ledger, reconciliation, sandbox
from billing.models import Export, Import
from providers.registry import require_sandbox
from providers.stores import store_named
from skyfare.errors import NotFound, Unavailable

PAGE = 500


@extend_schema(operation_id="bills_list", responses=dict)
@api_view(["GET"])
def bill_list(request: Request) -> Response:
    """Every current bill, with its terms."""
    reconciliation.require_reader(signed_in(request))
    summary = imports.summary(list(ledger.current_bills()))
    summary["totals"] = [total for total in summary["totals"] if not total["amortized"]]
    return Response(summary | {"exports": [_export_json(export) for export in fetching.exports()]})


def _export_json(export: Export) -> dict[str, Any]:
    return {
        "account": export.account.name,
        "location": export.account.settings["bills"],
        "fetched_at": export.fetched_at,
        "problem": export.trouble(),
    }


@extend_schema(
    methods=["GET"],
    parameters=[OpenApiParameter("term", enum=list(reconciliation.TERMS)), OpenApiParameter("page", int)],
    responses=dict,
)
@extend_schema(methods=["DELETE"], responses={204: None})
@api_view(["GET", "DELETE"])
def bill_detail(request: Request, pk: int) -> Response:
    """One bill and, given a term, the lines behind it. Deleting it takes its charges off their runs."""
    bill = reconciliation.find_bill(signed_in(request), pk)
    if request.method == "DELETE":
        ledger.remove(signed_in(request), bill)
        return Response(status=204)
    described = imports.bill_json(bill)
    if term := request.query_params.get("term"):
        page = Paginator(reconciliation.term_lines(bill, term), PAGE).get_page(request.query_params.get("page"))
        described |= {"lines": list(map(reconciliation.line_json, page)), "pages": page.paginator.num_pages}
    return Response(described)


@extend_schema(responses={(200, "application/octet-stream"): bytes})
@api_view(["GET"])
def bill_lines(request: Request, pk: int) -> HttpResponseBase:
    """Every line of the delivery that a current bill came in, as Parquet."""
    bill = reconciliation.find_bill(signed_in(request), pk)
    if not bill.delivery or not bill.delivery.folder:
        raise NotFound("This bill was entered or has been replaced, so it has no lines.")
    lines = store_named(bill.delivery.store).open(bill.delivery.lines_key)
    return FileResponse(lines, as_attachment=True, filename=f"bill-{pk}.parquet")


@extend_schema(request={"multipart/form-data": forms.Upload}, responses={202: dict})
@api_view(["POST"])
def import_list(request: Request) -> Response:
    """Queue the files of one delivery. Ask for the import until its state is `done` or `failed`."""
    require_admin(signed_in(request), "import a bill")
    delivery = imports.upload(signed_in(request), forms.checked(forms.Upload, request.data))
    return Response(imports.import_json(delivery), 202)


@extend_schema(responses=dict)
@api_view(["GET"])
def import_detail(request: Request, pk: int) -> Response:
    """An import's progress, and then its totals or its error."""
    reconciliation.require_reader(signed_in(request))
    if not (delivery := Import.objects.filter(pk=pk).first()):
        raise NotFound(f"There is no import {pk}.")
    return Response(imports.import_json(delivery))


@extend_schema(request=forms.NewInvoice, responses={201: dict})
@api_view(["POST"])
def enter_invoice(request: Request) -> Response:
    """Enter a Lambda invoice, which is shared out among runs by minutes times rate."""
    asked = forms.checked(forms.NewInvoice, request.data)
    account = asked.pop("account")
    return Response(imports.summary([invoices.enter(signed_in(request), invoices.Invoice(**asked), account)]), 201)


@extend_schema(request=forms.NewExport, responses=dict)
@api_view(["POST"])
def connect_export(request: Request) -> Response:
    """Say where an account's bill is exported. It is fetched at once, and then every six hours."""
    asked = forms.checked(forms.NewExport, request.data)
    return Response(
        _export_json(fetching.connect(signed_in(request), asked["account"], asked["location"], asked["source"]))
    )


@extend_schema(responses=dict)
@api_view(["GET"])
def flags(request: Request) -> Response:
    """The largest possible leaks, and the runs whose bill is furthest from what accrued."""
    user = signed_in(request)
    leaks = reconciliation.leaks()[:PAGE] if user.sees_all_teams else []
    runs = [variance.as_json() for variance in reconciliation.variances(user)[:100]]
    return Response({"leaks": list(map(reconciliation.line_json, leaks)), "runs": runs})


@extend_schema(request=None, responses=dict)
@api_view(["POST"])
def issue_sandbox_bills(request: Request) -> Response:
    """Issue the final simulated bills for the sandbox machines that have ended, and queue them for import."""
    require_admin(signed_in(request), "work the sandbox's levers")
    require_sandbox(signed_in(request))
    if sandbox.machines_ending():
        return Response(Unavailable("Sandbox machines are being removed.").as_json(), 503, headers={"Retry-After": "1"})
    sandbox.issue(close=True)
    latest = Import.objects.filter(simulated=True).order_by("pk").last()
    return Response({"import": latest and imports.import_json(latest)})
