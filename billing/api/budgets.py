from drf_spectacular.utils import extend_schema
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.access import signed_in
from billing import budgets, forms


@extend_schema(methods=["GET"], responses=list[dict])
@extend_schema(methods=["POST"], request=forms.BudgetChanges, responses=dict)
@extend_schema(methods=["DELETE"], parameters=[forms.BudgetScope], responses={204: None})
@api_view(["GET", "POST", "DELETE"])
def budget_list(request: Request) -> Response:
    """List budgets with where they stand, set one, or remove one."""
    user = signed_in(request)
    if request.method == "GET":
        return Response([each.as_json() for each in budgets.standings(user)])
    if request.method == "DELETE":
        budgets.remove(user, **forms.checked(forms.BudgetScope, request.query_params))
        return Response(status=204)
    changes = forms.checked(forms.BudgetChanges, request.data)
    return Response(budgets.set_budget(user, changes.pop("team"), changes.pop("experiment"), changes).as_json())
