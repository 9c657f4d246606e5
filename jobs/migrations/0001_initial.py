import accounts.fields
import django.core.validators
import django.db.models.deletion
import django.utils.timezone
import uuid
from decimal import Decimal
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
        ('accounts', '0001_initial'),
        ('pricing', '0001_initial'),
        ('providers', '0001_initial'),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name='Execution',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('stage', models.PositiveSmallIntegerField(choices=[(0, 'Assigned'), (1, 'Preparing'), (2, 'Ready'), (3, 'Running'), (4, 'Exited')], default=0)),
                ('exit_code', models.IntegerField(null=True)),
                ('exited_at', models.DateTimeField(null=True)),
                ('interrupted', models.BooleanField(default=False)),
                ('failure', models.TextField(blank=True)),
                ('progress', models.JSONField(default=dict)),
                ('log_offset', models.BigIntegerField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name='Attempt',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('lease', models.UUIDField(editable=False, null=True)),
                ('lease_until', models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                ('number', models.PositiveIntegerField(null=True)),
                ('key', models.CharField(max_length=40, unique=True)),
                ('token_digest', models.CharField(editable=False, max_length=64, null=True, unique=True)),
                ('candidate', models.PositiveSmallIntegerField(default=0)),
                ('num_nodes', models.PositiveIntegerField(default=1)),
                ('price_per_hour', accounts.fields.MoneyField()),
                ('extras_per_hour', accounts.fields.MoneyField(default=0)),
                ('price_seen_at', models.DateTimeField()),
                ('launch', models.CharField(choices=[('new', 'New'), ('called', 'Called'), ('granted', 'Granted'), ('nothing', 'Nothing')], default='new', max_length=10)),
                ('phase', models.CharField(choices=[('live', 'Live'), ('standby', 'Standby'), ('probe', 'Probe'), ('draining', 'Draining'), ('released', 'Released')], default='live', max_length=10)),
                ('end_reason', models.CharField(blank=True, choices=[('succeeded', 'Succeeded'), ('failed', 'Failed'), ('cancelled', 'Cancelled'), ('reclaimed', 'Reclaimed'), ('lost', 'Lost'), ('moved', 'Moved'), ('probed', 'Probed'), ('limit', 'Limit'), ('refused', 'Refused')], max_length=10)),
                ('detail', models.TextField(blank=True)),
                ('created_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('called_at', models.DateTimeField(null=True)),
                ('unsure_since', models.DateTimeField(null=True)),
                ('started_at', models.DateTimeField(null=True)),
                ('running_at', models.DateTimeField(null=True)),
                ('drain_until', models.DateTimeField(null=True)),
                ('released_at', models.DateTimeField(null=True)),
                ('ended_at', models.DateTimeField(null=True)),
                ('checked_at', models.DateTimeField(null=True)),
                ('machines_gone', models.PositiveIntegerField(default=0)),
                ('sighted', models.BooleanField(default=False)),
                ('silent_since', models.DateTimeField(null=True)),
                ('due_at', models.DateTimeField(db_index=True, null=True)),
                ('accrued', accounts.fields.MoneyField(default=0)),
                ('accrued_until', models.DateTimeField(null=True)),
                ('offer', models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='attempts', to='pricing.offer')),
                ('quote', models.ForeignKey(null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='+', to='pricing.quote')),
            ],
            options={
                'ordering': ['pk'],
            },
        ),
        migrations.CreateModel(
            name='Command',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('number', models.PositiveIntegerField(default=1)),
                ('document', models.JSONField()),
                ('secrets', accounts.fields.SealedField(blank=True, default='', editable=False)),
                ('state', models.CharField(choices=[('pending', 'Pending'), ('running', 'Running'), ('succeeded', 'Succeeded'), ('failed', 'Failed'), ('cancelled', 'Cancelled')], default='pending', max_length=10)),
                ('exit_code', models.IntegerField(null=True)),
                ('created_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('ended_at', models.DateTimeField(null=True)),
                ('log_size', models.BigIntegerField(default=0)),
            ],
            options={
                'ordering': ['number'],
            },
        ),
        migrations.CreateModel(
            name='Pulse',
            fields=[
                ('key', models.CharField(max_length=60, primary_key=True, serialize=False)),
                ('serial', models.BigIntegerField(default=0)),
                ('at', models.DateTimeField(db_index=True)),
            ],
        ),
        migrations.CreateModel(
            name='Run',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('name', models.CharField(max_length=100, unique=True)),
                ('experiment', models.CharField(blank=True, db_index=True, max_length=200)),
                ('model_family', models.CharField(blank=True, db_index=True, max_length=200)),
                ('document', models.JSONField()),
                ('simulated', models.BooleanField()),
                ('idempotency_key', models.CharField(max_length=200, null=True)),
                ('state', models.CharField(choices=[('queued', 'Queued'), ('waiting', 'Waiting'), ('provisioning', 'Provisioning'), ('starting', 'Starting'), ('running', 'Running'), ('migrating', 'Migrating'), ('succeeded', 'Succeeded'), ('failed', 'Failed'), ('cancelled', 'Cancelled')], db_index=True, default='queued', max_length=12)),
                ('reason', models.TextField(blank=True)),
                ('exit_code', models.IntegerField(null=True)),
                ('created_at', models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                ('queued_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('seeking_since', models.DateTimeField(null=True)),
                ('ended_at', models.DateTimeField(null=True)),
                ('due_at', models.DateTimeField(db_index=True, null=True)),
                ('review_at', models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name='Activity',
            fields=[
                ('execution', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, primary_key=True, related_name='activity', serialize=False, to='jobs.execution')),
                ('gpus', models.JSONField(default=list)),
                ('idle_seconds', models.FloatField(null=True)),
                ('stalled_seconds', models.FloatField(null=True)),
                ('flag', models.CharField(blank=True, max_length=200)),
            ],
        ),
        migrations.CreateModel(
            name='Saving',
            fields=[
                ('attempt', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, primary_key=True, related_name='saving', serialize=False, to='jobs.attempt')),
                ('store', models.CharField(blank=True, max_length=200)),
                ('store_asked_at', models.DateTimeField(null=True)),
                ('began', models.BooleanField(default=False)),
                ('round', models.PositiveIntegerField(default=0)),
                ('round_open', models.BooleanField(default=False)),
                ('closed', models.BooleanField(default=False)),
                ('swept', models.BooleanField(db_index=True, default=False)),
            ],
        ),
        migrations.CreateModel(
            name='Checkpoint',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('number', models.PositiveIntegerField()),
                ('store', models.CharField(max_length=200)),
                ('manifest_key', models.CharField(max_length=200)),
                ('manifest_sha', models.CharField(blank=True, max_length=64)),
                ('step', models.BigIntegerField(null=True)),
                ('size', models.BigIntegerField()),
                ('taken_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('committed_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('damaged', models.BooleanField(default=False)),
                ('pruned', models.BooleanField(default=False)),
                ('attempt', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='checkpoints', to='jobs.attempt')),
            ],
            options={
                'ordering': ['number'],
            },
        ),
        migrations.AddField(
            model_name='attempt',
            name='restored',
            field=models.ForeignKey(null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='+', to='jobs.checkpoint'),
        ),
        migrations.AddField(
            model_name='execution',
            name='command',
            field=models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='executions', to='jobs.command'),
        ),
        migrations.CreateModel(
            name='FallbackPolicy',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('name', models.SlugField(help_text='What a task names under `fallback`.', unique=True)),
                ('mode', models.CharField(choices=[('fail-fast', 'Fail fast'), ('wait-for-spot', 'Wait for spot'), ('auto-upgrade', 'Auto-upgrade to on-demand')], help_text='What a run does when no spot offer fits.', max_length=20)),
                ('wait_minutes', models.PositiveIntegerField(default=0, help_text='How long to wait for spot before upgrading or failing.', validators=[django.core.validators.MaxValueValidator(527040)])),
                ('max_reclaims', models.PositiveSmallIntegerField(blank=True, help_text='At one more, the run gives up spot: it upgrades if it may, and fails if not. Empty bears any.', null=True, verbose_name='reclaims to bear')),
                ('max_premium', models.DecimalField(blank=True, decimal_places=2, help_text='2.5 pays up to 2.5 times the cheapest listed spot price, even for a deadline. Empty pays any price.', max_digits=5, null=True, validators=[django.core.validators.MinValueValidator(Decimal('1'), 'This is a multiple of the spot price, so it is 1 or more.')], verbose_name='highest on-demand premium')),
                ('upgrade_for_deadline', models.BooleanField(default=True, help_text="In any mode, buy on-demand when a run's deadline needs it.", verbose_name='upgrade for a deadline')),
                ('clouds', models.JSONField(blank=True, default=list, help_text='None allows all.', verbose_name='allowed clouds')),
                ('regions', models.TextField(blank=True, help_text='Such as us-east-1, us-central1, eastus. Empty allows all.', verbose_name='allowed regions')),
                ('return_to_spot', models.BooleanField(default=True, help_text='Move an upgraded run back to spot, by checkpoint, once that repays the move.')),
                ('move_to_save', models.BooleanField(default=True, help_text='Move a run to a cheaper offer, by checkpoint, when the saving clearly repays the move.', verbose_name='move to save money')),
                ('probe', models.BooleanField(default=False, help_text="Under a deadline, test promising zones by launching the run's machines there and ending them at once. A probe that gets machines is billed to the run, usually for a minute.", verbose_name='pay for probes')),
                ('default_for', models.ManyToManyField(blank=True, help_text='Teams whose `use_spot: true` means this policy.', related_name='default_policies', to='accounts.team')),
            ],
            options={
                'verbose_name_plural': 'fallback policies',
                'ordering': ['name'],
            },
        ),
        migrations.CreateModel(
            name='GpuCap',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('gpus', models.PositiveIntegerField(help_text='The most that the team holds at once. Further runs wait their turn; none is stopped.', verbose_name='GPUs')),
                ('team', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, related_name='gpu_cap', to='accounts.team')),
            ],
            options={
                'verbose_name': 'GPU cap',
            },
        ),
        migrations.CreateModel(
            name='IdlePolicy',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('minutes', models.FloatField(default=30, help_text='It is flagged after this.', validators=[django.core.validators.MinValueValidator(1)])),
                ('stop', models.BooleanField(default=False, help_text='Also save its checkpoint and stop it.')),
                ('team', models.OneToOneField(blank=True, help_text='Empty: all other teams.', null=True, on_delete=django.db.models.deletion.CASCADE, to='accounts.team')),
            ],
            options={
                'verbose_name_plural': 'idle policies',
            },
        ),
        migrations.CreateModel(
            name='Node',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('rank', models.PositiveIntegerField()),
                ('agent_id', models.CharField(blank=True, max_length=64)),
                ('address', models.CharField(blank=True, max_length=64)),
                ('silent_at', models.DateTimeField(db_index=True, null=True)),
                ('attempt', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='nodes', to='jobs.attempt')),
            ],
            options={
                'ordering': ['rank'],
            },
        ),
        migrations.AddField(
            model_name='execution',
            name='node',
            field=models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='executions', to='jobs.node'),
        ),
        migrations.CreateModel(
            name='CheckpointPart',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('sequence', models.PositiveIntegerField()),
                ('changes', models.JSONField()),
                ('taken_at', models.DateTimeField()),
                ('hooked', models.BooleanField()),
                ('step', models.BigIntegerField(null=True)),
                ('round', models.PositiveIntegerField()),
                ('final', models.BooleanField()),
                ('committed', models.BooleanField(default=False)),
                ('node', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='parts', to='jobs.node')),
            ],
        ),
        migrations.CreateModel(
            name='Resource',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('kind', models.CharField(max_length=10)),
                ('cloud_id', models.CharField(db_index=True, max_length=500)),
                ('attempt', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='resources', to='jobs.attempt')),
            ],
        ),
        migrations.CreateModel(
            name='Ticket',
            fields=[
                ('run', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, primary_key=True, related_name='ticket', serialize=False, to='jobs.run')),
                ('priority', models.SmallIntegerField()),
                ('num_nodes', models.PositiveIntegerField()),
                ('capped', models.BooleanField()),
            ],
        ),
        migrations.AddField(
            model_name='run',
            name='policy',
            field=models.ForeignKey(null=True, on_delete=django.db.models.deletion.PROTECT, related_name='runs', to='jobs.fallbackpolicy'),
        ),
        migrations.AddField(
            model_name='run',
            name='quote',
            field=models.ForeignKey(null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='+', to='pricing.quote'),
        ),
        migrations.AddField(
            model_name='run',
            name='team',
            field=models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='runs', to='accounts.team'),
        ),
        migrations.AddField(
            model_name='run',
            name='user',
            field=models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='runs', to=settings.AUTH_USER_MODEL),
        ),
        migrations.CreateModel(
            name='Event',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('at', models.DateTimeField(default=django.utils.timezone.now)),
                ('old', models.CharField(blank=True, max_length=12)),
                ('new', models.CharField(blank=True, max_length=12)),
                ('reason', models.TextField()),
                ('run', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='events', to='jobs.run')),
            ],
            options={
                'ordering': ['pk'],
            },
        ),
        migrations.AddField(
            model_name='command',
            name='run',
            field=models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='commands', to='jobs.run'),
        ),
        migrations.AddField(
            model_name='checkpoint',
            name='run',
            field=models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='checkpoints', to='jobs.run'),
        ),
        migrations.AddField(
            model_name='attempt',
            name='run',
            field=models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='attempts', to='jobs.run'),
        ),
        migrations.CreateModel(
            name='AccountCheck',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('lease', models.UUIDField(editable=False, null=True)),
                ('lease_until', models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                ('name', models.SlugField()),
                ('cloud', models.CharField(max_length=10)),
                ('credentials', accounts.fields.SealedField(blank=True, default='', editable=False)),
                ('settings', models.JSONField(default=dict)),
                ('force', models.BooleanField(default=False)),
                ('stored', models.BooleanField(default=False)),
                ('launch', models.BooleanField(default=False)),
                ('findings', models.JSONField(default=list)),
                ('created_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('looked_at', models.DateTimeField(null=True)),
                ('user', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='+', to=settings.AUTH_USER_MODEL)),
                ('run', models.ForeignKey(null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='+', to='jobs.run')),
            ],
            options={
                'abstract': False,
            },
        ),
        migrations.CreateModel(
            name='Stray',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('installation', models.CharField(max_length=64)),
                ('ours', models.BooleanField(help_text="It has this installation's tag and no row, as after restoring a backup.")),
                ('key', models.CharField(max_length=100)),
                ('region', models.CharField(max_length=64)),
                ('zone', models.CharField(max_length=64)),
                ('kind', models.CharField(max_length=10)),
                ('cloud_id', models.CharField(max_length=500)),
                ('first_seen_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('condemned', models.BooleanField(default=False, help_text='An admin has asked for its removal.')),
                ('account', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to='providers.cloudaccount')),
            ],
            options={
                'verbose_name': 'held resource',
            },
        ),
        migrations.CreateModel(
            name='TeamIdentity',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('identity', models.CharField(help_text="An instance profile on AWS, a service account's email on GCP, a managed identity on Azure. Every job of the team can do whatever it may.", max_length=500)),
                ('account', models.ForeignKey(limit_choices_to={'cloud__in': ['aws', 'gcp', 'azure']}, on_delete=django.db.models.deletion.CASCADE, to='providers.cloudaccount')),
                ('team', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='identities', to='accounts.team')),
            ],
            options={
                'verbose_name_plural': 'team identities',
            },
        ),
        migrations.CreateModel(
            name='Tunnel',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('machine', models.CharField(max_length=200)),
                ('address', models.CharField(max_length=64)),
                ('host_key', models.TextField(blank=True)),
                ('problem', models.TextField(blank=True)),
                ('attempt', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='tunnels', to='jobs.attempt')),
            ],
        ),
        migrations.CreateModel(
            name='Upload',
            fields=[
                ('id', models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ('store', models.CharField(max_length=200)),
                ('size', models.BigIntegerField()),
                ('created_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('removed', models.BooleanField(default=False)),
                ('swept', models.BooleanField(default=False)),
                ('user', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='uploads', to=settings.AUTH_USER_MODEL)),
            ],
        ),
        migrations.AddField(
            model_name='command',
            name='upload',
            field=models.ForeignKey(null=True, on_delete=django.db.models.deletion.PROTECT, related_name='commands', to='jobs.upload'),
        ),
        migrations.CreateModel(
            name='BucketMount',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('destination', models.CharField(max_length=1000)),
                ('label', models.CharField(max_length=1000)),
                ('store', models.CharField(max_length=1200)),
                ('prefix', models.CharField(blank=True, max_length=1000)),
                ('single', models.BooleanField(default=False)),
                ('synced', models.BooleanField(default=False)),
                ('size', models.BigIntegerField(default=0)),
                ('region', models.CharField(blank=True, max_length=64)),
                ('command', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='mounts', to='jobs.command')),
            ],
            options={
                'constraints': [models.UniqueConstraint(models.F('command'), models.F('destination'), name='one_mount')],
            },
        ),
        migrations.CreateModel(
            name='LogChunk',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('end', models.BigIntegerField()),
                ('size', models.PositiveIntegerField()),
                ('data', models.BinaryField(null=True)),
                ('store', models.CharField(blank=True, max_length=200)),
                ('key', models.CharField(blank=True, max_length=200)),
                ('command', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='log_chunks', to='jobs.command')),
            ],
            options={
                'constraints': [models.UniqueConstraint(models.F('command'), models.F('end'), name='one_log_chunk')],
            },
        ),
        migrations.AddConstraint(
            model_name='node',
            constraint=models.UniqueConstraint(models.F('attempt'), models.F('rank'), name='one_node_per_rank'),
        ),
        migrations.AddConstraint(
            model_name='execution',
            constraint=models.UniqueConstraint(models.F('node'), models.F('command'), name='one_execution'),
        ),
        migrations.AddConstraint(
            model_name='checkpointpart',
            constraint=models.UniqueConstraint(models.F('node'), models.F('sequence'), name='one_part'),
        ),
        migrations.AddConstraint(
            model_name='resource',
            constraint=models.UniqueConstraint(models.F('attempt'), models.F('cloud_id'), name='one_resource'),
        ),
        migrations.AddField(
            model_name='ticket',
            name='offers',
            field=models.ManyToManyField(related_name='tickets', to='pricing.offer'),
        ),
        migrations.AddConstraint(
            model_name='run',
            constraint=models.UniqueConstraint(models.F('user'), models.F('idempotency_key'), name='one_run_per_idempotency_key'),
        ),
        migrations.AddConstraint(
            model_name='checkpoint',
            constraint=models.UniqueConstraint(models.F('run'), models.F('number'), name='one_checkpoint_per_number'),
        ),
        migrations.AddIndex(
            model_name='attempt',
            index=models.Index(condition=models.Q(('ended_at', None)), fields=['offer'], name='open_attempts'),
        ),
        migrations.AddConstraint(
            model_name='attempt',
            constraint=models.UniqueConstraint(models.F('run'), models.F('number'), name='one_attempt_per_number'),
        ),
        migrations.AddConstraint(
            model_name='attempt',
            constraint=models.UniqueConstraint(models.F('run'), condition=models.Q(('phase', 'live')), name='one_live_attempt'),
        ),
        migrations.AddConstraint(
            model_name='stray',
            constraint=models.UniqueConstraint(models.F('account'), models.F('cloud_id'), name='one_stray'),
        ),
        migrations.AddConstraint(
            model_name='teamidentity',
            constraint=models.UniqueConstraint(models.F('team'), models.F('account'), name='one_identity'),
        ),
        migrations.AddConstraint(
            model_name='tunnel',
            constraint=models.UniqueConstraint(models.F('attempt'), models.F('machine'), name='one_tunnel'),
        ),
        migrations.AddConstraint(
            model_name='command',
            constraint=models.UniqueConstraint(models.F('run'), models.F('number'), name='one_command_per_number'),
        ),
    ]
