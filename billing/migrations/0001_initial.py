import accounts.fields
import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from decimal import Decimal
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
        ('accounts', '0001_initial'),
        ('jobs', '0001_initial'),
        ('providers', '0001_initial'),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name='Bill',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('provider', models.CharField(max_length=40)),
                ('account', models.CharField(blank=True, max_length=100)),
                ('source', models.CharField(blank=True, max_length=100)),
                ('period', models.DateField()),
                ('amortized', models.BooleanField(default=False)),
                ('simulated', models.BooleanField(default=False)),
                ('currency', models.CharField(max_length=8)),
                ('state', models.CharField(choices=[('staged', 'Staged'), ('current', 'Current'), ('replaced', 'Replaced')], default='staged', max_length=8)),
                ('created_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('format', models.CharField(max_length=60)),
                ('rows', models.BigIntegerField(default=0)),
                ('through', models.DateTimeField()),
                ('final', models.BooleanField(default=False)),
                ('invoices', models.JSONField(default=dict)),
                ('notes', models.JSONField(default=list)),
                ('exact_total', models.CharField(max_length=80)),
                ('runs', accounts.fields.MoneyField(default=0)),
                ('shared', accounts.fields.MoneyField(default=0)),
                ('not_ours', accounts.fields.MoneyField(default=0)),
                ('leaked', accounts.fields.MoneyField(default=0)),
                ('effective', accounts.fields.MoneyField(default=0)),
            ],
            options={
                'ordering': ['-period', 'provider', 'account', 'pk'],
            },
        ),
        migrations.CreateModel(
            name='BillingSettings',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('lease', models.UUIDField(editable=False, null=True)),
                ('lease_until', models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                ('tolerance_percent', models.PositiveSmallIntegerField(default=10, help_text='A run is flagged when its bill differs from what accrued by more than this.')),
            ],
            options={
                'verbose_name_plural': 'billing settings',
            },
        ),
        migrations.CreateModel(
            name='ExchangeRate',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('currency', models.CharField(max_length=8, unique=True, validators=[django.core.validators.RegexValidator('^(?!USD)[A-Z]{2,8}\\Z', 'Use a code such as EUR.')])),
                ('usd', models.DecimalField(decimal_places=9, max_digits=15, validators=[django.core.validators.MinValueValidator(Decimal('1E-9'))], verbose_name='USD for one unit')),
                ('entered_at', models.DateTimeField(auto_now=True)),
            ],
        ),
        migrations.CreateModel(
            name='StaleDay',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('day', models.DateField()),
            ],
        ),
        migrations.CreateModel(
            name='Budget',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('experiment', models.CharField(blank=True, max_length=200)),
                ('monthly', accounts.fields.MoneyField(blank=True, help_text='USD in a calendar month, by UTC.', null=True, validators=[django.core.validators.MinValueValidator(0), django.core.validators.MaxValueValidator(100000000000)])),
                ('hourly', accounts.fields.MoneyField(blank=True, help_text='USD an hour, for all machines at once.', null=True, validators=[django.core.validators.MinValueValidator(0), django.core.validators.MaxValueValidator(100000000000)])),
                ('action', models.CharField(choices=[('warn', 'Warn'), ('refuse', 'Refuse new runs'), ('stop', 'Checkpoint and stop')], default='refuse', max_length=6)),
                ('emails', models.CharField(blank=True, help_text='Who gets alerts, separated by commas.', max_length=1000)),
                ('webhook', accounts.fields.SealedField(blank=True, default='', editable=False)),
                ('team', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.CASCADE, related_name='budgets', to='accounts.team')),
            ],
            options={
                'ordering': ['pk'],
            },
        ),
        migrations.CreateModel(
            name='Alert',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('key', models.CharField(max_length=100)),
                ('text', models.TextField()),
                ('at', models.DateTimeField(default=django.utils.timezone.now)),
                ('pending', models.JSONField(default=list)),
                ('due_at', models.DateTimeField(db_index=True, null=True)),
                ('problem', models.TextField(blank=True)),
                ('budget', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='alerts', to='billing.budget')),
            ],
            options={
                'ordering': ['-pk'],
            },
        ),
        migrations.CreateModel(
            name='CostRecord',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('accrued', accounts.fields.MoneyField(default=0)),
                ('covered', accounts.fields.MoneyField(default=0)),
                ('gpu_seconds', models.FloatField(default=0)),
                ('status', models.CharField(choices=[('accruing', 'Accruing'), ('awaiting-bill', 'Awaiting Bill'), ('provisional', 'Provisional'), ('final', 'Final')], default='accruing', max_length=14)),
                ('on_demand_per_hour', accounts.fields.MoneyField(null=True)),
                ('currency', models.CharField(default='USD', max_length=8)),
                ('billed', accounts.fields.MoneyField(null=True)),
                ('effective', accounts.fields.MoneyField(null=True)),
                ('spread', accounts.fields.MoneyField(default=0)),
                ('allocated', models.BooleanField(default=False)),
                ('deviation', models.FloatField(db_index=True, default=0)),
                ('attempt', models.OneToOneField(on_delete=django.db.models.deletion.PROTECT, related_name='cost', to='jobs.attempt')),
            ],
            options={
                'abstract': False,
            },
        ),
        migrations.CreateModel(
            name='Charge',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('basis', models.CharField(blank=True, choices=[('id', 'Id'), ('tag', 'Tag'), ('allocated', 'Allocated'), ('spread', 'Spread')], max_length=9)),
                ('resource', models.CharField(blank=True, max_length=500)),
                ('tag', models.CharField(blank=True, max_length=100)),
                ('kind', models.CharField(max_length=12)),
                ('service', models.CharField(blank=True, max_length=200)),
                ('item', models.CharField(blank=True, max_length=200)),
                ('billed', accounts.fields.MoneyField()),
                ('effective', accounts.fields.MoneyField()),
                ('credits', accounts.fields.MoneyField(default=0)),
                ('bucket', models.CharField(choices=[('runs', 'Run'), ('shared', 'Shared'), ('not-ours', 'Not Ours'), ('leaks', 'Leak'), ('rounding', 'Rounding')], max_length=8)),
                ('day', models.DateField()),
                ('until', models.DateTimeField()),
                ('invoice', models.CharField(blank=True, max_length=200)),
                ('bill', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='charges', to='billing.bill')),
                ('record', models.ForeignKey(db_index=False, null=True, on_delete=django.db.models.deletion.PROTECT, related_name='charges', to='billing.costrecord')),
            ],
        ),
        migrations.CreateModel(
            name='DailyAccrual',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('accrued', accounts.fields.MoneyField(default=0)),
                ('covered', accounts.fields.MoneyField(default=0)),
                ('gpu_seconds', models.FloatField(default=0)),
                ('day', models.DateField(db_index=True)),
                ('saving', accounts.fields.MoneyField(default=0)),
                ('lost', accounts.fields.MoneyField(default=0)),
                ('idle', accounts.fields.MoneyField(default=0)),
                ('record', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='days', to='billing.costrecord')),
            ],
        ),
        migrations.CreateModel(
            name='DailySpend',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('day', models.DateField(db_index=True)),
                ('experiment', models.CharField(max_length=200)),
                ('model_family', models.CharField(max_length=200)),
                ('provider', models.CharField(max_length=10)),
                ('market', models.CharField(max_length=10)),
                ('simulated', models.BooleanField()),
                ('currency', models.CharField(blank=True, max_length=8)),
                ('accrued', accounts.fields.MoneyField(null=True)),
                ('covered', accounts.fields.MoneyField(null=True)),
                ('gpu_seconds', models.FloatField(null=True)),
                ('saving', accounts.fields.MoneyField(null=True)),
                ('lost', accounts.fields.MoneyField(null=True)),
                ('idle', accounts.fields.MoneyField(null=True)),
                ('billed', accounts.fields.MoneyField(null=True)),
                ('effective', accounts.fields.MoneyField(null=True)),
                ('credits', accounts.fields.MoneyField(null=True)),
                ('spread', accounts.fields.MoneyField(null=True)),
                ('allocated', accounts.fields.MoneyField(null=True)),
                ('team', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='+', to='accounts.team')),
            ],
        ),
        migrations.CreateModel(
            name='Export',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('lease', models.UUIDField(editable=False, null=True)),
                ('lease_until', models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                ('source', models.CharField(blank=True, max_length=100)),
                ('due_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('fetched_at', models.DateTimeField(null=True)),
                ('problem', models.TextField(blank=True)),
                ('account', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, to='providers.cloudaccount')),
            ],
            options={
                'abstract': False,
            },
        ),
        migrations.CreateModel(
            name='Import',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('period', models.CharField(blank=True, max_length=60)),
                ('version', models.CharField(blank=True, max_length=200)),
                ('simulated', models.BooleanField(default=False)),
                ('names', models.JSONField(default=list)),
                ('options', models.JSONField(default=dict)),
                ('store', models.CharField(max_length=200)),
                ('folder', models.CharField(max_length=100)),
                ('created_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('state', models.CharField(choices=[('queued', 'Queued'), ('reading', 'Reading'), ('done', 'Done'), ('failed', 'Failed')], db_index=True, default='queued', max_length=8)),
                ('tries', models.PositiveSmallIntegerField(default=0)),
                ('rows', models.BigIntegerField(default=0)),
                ('progress', models.FloatField(default=0)),
                ('digest', models.CharField(blank=True, max_length=64)),
                ('result', models.JSONField(default=dict)),
                ('account', models.ForeignKey(null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='+', to='providers.cloudaccount')),
                ('user', models.ForeignKey(null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='+', to=settings.AUTH_USER_MODEL)),
            ],
        ),
        migrations.AddField(
            model_name='bill',
            name='delivery',
            field=models.ForeignKey(null=True, on_delete=django.db.models.deletion.PROTECT, related_name='bills', to='billing.import'),
        ),
        migrations.CreateModel(
            name='Restatement',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('at', models.DateTimeField(default=django.utils.timezone.now)),
                ('old', accounts.fields.MoneyField()),
                ('new', accounts.fields.MoneyField(null=True)),
                ('currency', models.CharField(max_length=8)),
                ('cause', models.CharField(max_length=300)),
                ('record', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='restatements', to='billing.costrecord')),
            ],
            options={
                'ordering': ['pk'],
            },
        ),
        migrations.CreateModel(
            name='RunLine',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('basis', models.CharField(blank=True, choices=[('id', 'Id'), ('tag', 'Tag'), ('allocated', 'Allocated'), ('spread', 'Spread')], max_length=9)),
                ('resource', models.CharField(blank=True, max_length=500)),
                ('tag', models.CharField(blank=True, max_length=100)),
                ('kind', models.CharField(max_length=12)),
                ('service', models.CharField(blank=True, max_length=200)),
                ('item', models.CharField(blank=True, max_length=200)),
                ('billed', accounts.fields.MoneyField()),
                ('effective', accounts.fields.MoneyField()),
                ('credits', accounts.fields.MoneyField(default=0)),
                ('first_day', models.DateField()),
                ('last_day', models.DateField()),
                ('bill', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='run_lines', to='billing.bill')),
                ('record', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.PROTECT, related_name='+', to='billing.costrecord')),
            ],
        ),
        migrations.CreateModel(
            name='SpreadRule',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('kind', models.CharField(choices=[('tax', 'Tax'), ('credit', 'Credit'), ('discount', 'Discount'), ('fee', 'Fee, such as support'), ('commitment', 'Commitment'), ('adjustment', 'Adjustment')], max_length=12)),
                ('provider', models.CharField(blank=True, choices=[('aws', 'AWS'), ('gcp', 'GCP'), ('azure', 'Azure'), ('lambda', 'Lambda'), ('sandbox', 'Sandbox')], help_text='Empty for every cloud.', max_length=10)),
                ('among', models.CharField(choices=[('all-usage', 'All usage: runs take only their share'), ('runs', 'Runs alone: they take all of it')], default='all-usage', max_length=10)),
            ],
            options={
                'constraints': [models.UniqueConstraint(models.F('kind'), models.F('provider'), name='one_rule_per_kind')],
            },
        ),
        migrations.AddConstraint(
            model_name='budget',
            constraint=models.UniqueConstraint(models.F('team'), models.F('experiment'), name='one_budget'),
        ),
        migrations.AddConstraint(
            model_name='budget',
            constraint=models.UniqueConstraint(models.F('experiment'), condition=models.Q(('team', None)), name='one_experiment_budget'),
        ),
        migrations.AddConstraint(
            model_name='alert',
            constraint=models.UniqueConstraint(models.F('budget'), models.F('key'), name='one_alert'),
        ),
        migrations.AddIndex(
            model_name='charge',
            index=models.Index(fields=['bill', 'bucket', 'day'], name='billing_cha_bill_id_9e1e8d_idx'),
        ),
        migrations.AddIndex(
            model_name='charge',
            index=models.Index(fields=['record', 'day'], name='billing_cha_record__0b81ad_idx'),
        ),
        migrations.AddConstraint(
            model_name='dailyaccrual',
            constraint=models.UniqueConstraint(models.F('record'), models.F('day'), name='one_accrual_per_day'),
        ),
        migrations.AddConstraint(
            model_name='bill',
            constraint=models.UniqueConstraint(models.F('provider'), models.F('account'), models.F('source'), models.F('period'), models.F('amortized'), models.F('simulated'), models.F('currency'), condition=models.Q(('state', 'current')), name='one_current_bill'),
        ),
        migrations.AddIndex(
            model_name='runline',
            index=models.Index(fields=['bill', 'id'], name='billing_run_bill_id_ac28f0_idx'),
        ),
    ]
